package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func skipUnlessLongRun(t *testing.T) {
	if os.Getenv("RAPIRA_LONG") == "" {
		t.Skip("set RAPIRA_LONG=1")
	}
}

// mustRunCommand runs args without a timeout, and returns the combined stdout and stderr.
func mustRunCommand(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_CFLAGS=", "CGO_LDFLAGS=") // make test sets these for the shared libphp
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func installPackages(t *testing.T, names ...string) {
	mustRunCommand(t, "..", append([]string{"packaging/need-packages.sh"}, names...)...)
}

func cloneProject(t *testing.T, name string) string {
	skipUnlessLongRun(t)
	project, err := filepath.Abs("..")
	requireNoError(t, err)
	clone := filepath.Join(t.TempDir(), name)
	mustRunCommand(t, ".", "git", "clone", "--quiet", "file://"+project, clone)
	return clone
}
