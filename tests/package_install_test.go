package tests

// These tests build the committed tree in clones, as a packager does.

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func buildDeb(t *testing.T, clone string) string {
	found, _ := filepath.Glob(clone + "/rapira_*.deb")
	if len(found) != 1 {
		t.Fatalf("expected one package, and found %q", found)
	}
	return found[0]
}

// expectInstalled serves the installed example with the installed binary, and validates the unit file and man pages.
func expectInstalled(t *testing.T, prefix string) {
	program, doc := prefix+"/bin/rapira", prefix+"/share/doc/rapira"
	s := startServer(t, serverOptions{
		args:         []string{doc + "/examples/hello/worker.php"},
		configureCmd: func(cmd *exec.Cmd) { cmd.Path = program },
	})
	expectContains(t, "body", s.get("/").body, "Hello from worker")
	for _, script := range []string{"runit/run", "runit/check", "runit/log/run", "s6/run"} {
		mustRunCommand(t, doc+"/examples", "test", "-x", script)
	}

	installPackages(t, "systemd", "man-db")
	unit, err := os.ReadFile(prefix + "/lib/systemd/system/rapira.service")
	requireNoError(t, err)
	expectContains(t, "the unit", string(unit), "\nKillMode=mixed\n")
	writeFile(t, s.path("rapira.service"), strings.ReplaceAll(string(unit), "=rapira ", "="+program+" "))
	manuals := "MANPATH=" + prefix + "/share/man"
	expectEqual(t, "systemd-analyze verify", mustRunCommand(t, s.dir, "env", manuals, "systemd-analyze", "verify", s.path("rapira.service")), "")
	expectContains(t, "rapira(1)", mustRunCommand(t, s.dir, "env", manuals, "man", "1", "rapira"), "--ready-fd")
	expectContains(t, "rapira.toml(5)", mustRunCommand(t, s.dir, "env", manuals, "man", "5", "rapira.toml"), "pool.entrypoint")
}

func TestMakeInstallServesWithoutCheckout(t *testing.T) {
	clone, root := cloneProject(t, "rapira"), t.TempDir()
	mustRunCommand(t, clone, "make", "install", "DESTDIR="+root, "PREFIX=/opt/rapira")
	requireNoError(t, os.RemoveAll(clone))
	expectInstalled(t, root+"/opt/rapira")
}

func TestDebPassesLintianAndServesWithoutCheckout(t *testing.T) {
	clone, root := cloneProject(t, "rapira"), t.TempDir()
	installPackages(t, "lintian")
	mustRunCommand(t, clone, "make", "deb")
	deb := buildDeb(t, clone)
	t.Log(mustRunCommand(t, clone, "lintian", "--fail-on", "error", deb))
	expectLineMatches(t, "the dependencies", mustRunCommand(t, clone, "dpkg-deb", "--field", deb, "Depends"), `libc6 .*, (libphp8\.[2-4]-embed, php8\.[2-4]-opcache|libphp8\.[56]-embed)`)
	mustRunCommand(t, clone, "apt-get", "install", "--simulate", deb)
	mustRunCommand(t, clone, "dpkg-deb", "--extract", deb, root)
	requireNoError(t, os.RemoveAll(clone))
	expectInstalled(t, root+"/usr")
	expectSessionCleanHonorsEmbedINI(t, root)
}

// expectSessionCleanHonorsEmbedINI runs a copy of Debian's sessionclean that reads root/etc instead of /etc.
func expectSessionCleanHonorsEmbedINI(t *testing.T, root string) {
	script, err := os.ReadFile("/usr/lib/php/sessionclean")
	requireNoError(t, err)
	if !strings.Contains(string(script), "/etc/php/") {
		t.Fatal("sessionclean does not name /etc/php/, so it cannot be redirected")
	}
	version := mustRunCommand(t, root, "php-config", "--version")[:3]
	// find compares the ctime, which cannot be backdated. A lifetime of 0 makes a new session expire.
	for lifetime, expectKept := range map[int]bool{86400: true, 0: false} {
		sessions := createTempDirectory(t, map[string]string{"sess_a": ""})
		for sapi, seconds := range map[string]int{"cli": 0, "embed": lifetime} {
			writeFile(t, filepath.Join(root, "etc/php", version, sapi, "php.ini"),
				fmt.Sprintf("session.save_path=%s\nsession.gc_maxlifetime=%d\n", sessions, seconds))
		}
		mustRunCommand(t, root, "sh", "-c", strings.ReplaceAll(string(script), "/etc/php/", root+"/etc/php/"))
		_, err := os.Stat(filepath.Join(sessions, "sess_a"))
		expectEqual(t, fmt.Sprint("session kept with gc_maxlifetime=", lifetime), err == nil, expectKept)
	}
}

func TestBuildsAreReproducibleAndNeedNoNetwork(t *testing.T) {
	first, second := cloneProject(t, "rapira"), cloneProject(t, "a/longer/path")
	mustRunCommand(t, first, "make", "deb", "static")
	// With a shared GOCACHE, the second build would reuse the output of the first.
	again := []string{"env", "GOCACHE=" + t.TempDir(), "GOPROXY=off", "TZ=Asia/Tokyo", "sh", "-c", "umask 077; make deb static"}
	if os.Getuid() == 0 {
		again = append([]string{"unshare", "--net"}, again...)
	}
	mustRunCommand(t, second, again...)
	hash := func(path string) string {
		content, err := os.ReadFile(path)
		requireNoError(t, err)
		return fmt.Sprintf("%x", sha256.Sum256(content))
	}
	expectEqual(t, "the package", hash(buildDeb(t, second)), hash(buildDeb(t, first)))
	expectEqual(t, "the static binary", hash(second+"/rapira-static"), hash(first+"/rapira-static"))
}
