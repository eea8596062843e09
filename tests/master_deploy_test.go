package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestDocumentedDeployScriptRollsBackReleaseThatCannotServe(t *testing.T) {
	manual, err := os.ReadFile("../docs/deployment.md")
	requireNoError(t, err)
	_, script, _ := strings.Cut(string(manual), "# deploy RELEASE")
	script, _, _ = strings.Cut("#"+script, "```")
	runInBothModes(t, func(t *testing.T, m mode) {
		runForEachPoolMode(t, func(t *testing.T, pool string) {
			dir := createTempDirectory(t, map[string]string{
				"releases/first/index.php":  m.buildScript("", "echo 'first';"),
				"releases/broken/index.php": m.buildScript("throw new Exception('no database');", ""),
				"releases/second/index.php": m.buildScript("", "echo 'second';"),
			})
			requireNoError(t, os.Symlink("releases/first", dir+"/current"))
			s := startServer(t, serverOptions{config: pool + fmt.Sprintf("pool.classic = %t\npool.entrypoint = %q", m == classic, dir+"/current/index.php")})
			deploy := func(release string) (exitCode int) {
				replacer := strings.NewReplacer("/srv/app", dir, "/etc/rapira", s.dir, "127.0.0.1:8000", s.address)
				cmd := exec.Command("sh", "-c", replacer.Replace(script), "deploy", release)
				cmd.Env = append(s.cmd.Environ(), "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"), "no_proxy=*")
				return runCommand(t, cmd).exitCode
			}
			expectEqual(t, "exit status for a broken release", deploy("broken"), 1)
			expectEqual(t, "body after the rollback", s.get("/").body, "first")
			expectEqual(t, "exit status for a working release", deploy("second"), 0)
			expectEqual(t, "body after the deploy", s.get("/").body, "second")
		})
	})
}
