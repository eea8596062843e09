package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// chdirToFixture changes to a new directory that contains a minimal application and a rapira.toml with the content toml.
func chdirToFixture(t *testing.T, toml string) string {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("RAPIRA_LOG", "")
	err := errors.Join(
		os.Mkdir("public", 0o755),
		os.WriteFile("app.php", nil, 0o644),
		os.WriteFile("artisan", nil, 0o644),
		os.WriteFile("rapira.toml", []byte(toml), 0o644))
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// splitCommand splits line into arguments, and replaces ME with the effective uid.
func splitCommand(line string) []string {
	return strings.Fields(strings.ReplaceAll(line, "ME", fmt.Sprint(os.Geteuid())))
}

func mustParseCommand(t *testing.T, line string) command {
	t.Helper()
	cmd, err := parseCommand(splitCommand(line))
	if err != nil {
		t.Fatalf("rapira %s: %v", line, err)
	}
	return cmd
}

func expectCommandError(t *testing.T, line string, status int, expected string) {
	t.Helper()
	_, err := parseCommand(splitCommand(line))
	exitErr, ok := errors.AsType[*exitError](err)
	if !ok || exitErr.status != status || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "\n") {
		t.Errorf("rapira %s: got %v\nexpected status %d and %s", line, err, status, expected)
	}
}

func TestCommandLineErrorsHaveStatusAndOneLine(t *testing.T) {
	chdirToFixture(t, "")
	for line, expected := range map[string]string{
		"":                                      "name a command or a script",
		"sevre app.php":                         `"sevre" is neither a command nor a file; did you mean serve?`,
		"--verison":                             "did you mean version?",
		"missing":                               "neither a command nor a file; see rapira --help",
		"public":                                "neither a command nor a file",
		"serve":                                 "serve needs a script",
		"run":                                   "run needs a script",
		"serve app.php artisan":                 `serve takes one script, but "artisan" follows "app.php"`,
		"serve --lisen :80 app.php":             `serve has no flag "--lisen"; did you mean --listen?`,
		"work --listen :80 app.php":             `work has no flag "--listen"`,
		"run --user root app.php":               `run has no flag "--user"`,
		"serve app.php --listen":                "--listen needs a value",
		"serve app.php --root --classic":        "--root needs a value",
		"serve app.php --config=":               "--config needs a value",
		"serve app.php --listen 8000":           `--listen: "8000" needs an IP address: write "127.0.0.1:8000"`,
		"serve app.php --listen :1 --listen=:1": `--listen: ":1" is a duplicate`,
		"serve app.php --processes 0":           "--processes: must be an integer from 1 to 1024, not 0",
		"serve app.php --processes many":        `--processes: must be an integer from 1 to 1024, not the string "many"`,
		"serve app.php --classic=yes":           "--classic: must be true or false",
		"serve app.php --ready-fd 2":            "--ready-fd: must be an integer from 3 ",
		"status --pidfile p --format xml":       `--format: must be "table" or "json" or "prometheus"`,
		"reload --pidfile p --format json":      `reload has no flag "--format"`,
		"status rapira.toml":                    "status takes only flags",
	} {
		expectCommandError(t, line, exitUsage, expected)
	}
	for line, expected := range map[string]string{
		"serve missing.php":                 `missing.php": no such file or directory`,
		"work missing.php":                  `missing.php": no such file or directory`,
		"work public":                       "is a directory, not a script",
		"check public":                      "is a directory, which needs --classic",
		"check --classic public --root .":   "--root: the entrypoint",
		"check app.php --root missing":      `missing": no such file or directory`,
		"check app.php --root artisan":      `artisan" is not a directory`,
		"check --config missing.toml":       "missing.toml: no such file or directory",
		"check --config public":             "public: is a directory",
		"check --config rapira.toml":        "pool.entrypoint: not set",
		"check app.php --user no-such-user": `--user: cannot find the user "no-such-user"`,
		"status":                            "supervisor.pidfile",
		"reload --config rapira.toml":       "supervisor.pidfile",
	} {
		expectCommandError(t, line, exitConfig, expected)
	}
}

func TestHelpAndVersionReadNoConfig(t *testing.T) {
	for line, expected := range map[string]string{
		"--help": "help", "-h": "help", "help": "help", "run --help": "help", "work --processes 2 -h": "help",
		"serve --config missing.toml app.php --help": "help", "--version": "version", "version": "version",
	} {
		if got := mustParseCommand(t, line).name; got != expected {
			t.Errorf("rapira %s: got %s, expected %s", line, got, expected)
		}
	}
}

func TestUsageListsEveryFlag(t *testing.T) {
	for _, name := range commandNames {
		for _, flag := range commandFlags(name) {
			if !strings.Contains(usage, "\n  "+flag+" ") {
				t.Errorf("%s is missing", flag)
			}
		}
	}
}

func TestJobReceivesArgumentsAfterScript(t *testing.T) {
	dir := chdirToFixture(t, "pool.entrypoint = 'artisan'\nhttp = {listen = ':80', root = 'missing'}")
	for _, test := range []struct{ line, name, args string }{
		{"work --user ME ./artisan -- -h", "work", "./artisan -- -h"},
		{"work --user ME -- artisan x", "work", "artisan x"},
		{"work --user ME artisan --processes 0", "work", "artisan --processes 0"},
		{"work --user ME --config rapira.toml", "work", filepath.Join(dir, "artisan")},
	} {
		cmd := mustParseCommand(t, test.line)
		c := cmd.config
		if cmd.name != test.name || !slices.Equal(c.Args, strings.Fields(test.args)) ||
			c.ExecutionMode != modeJob || len(c.Listen) > 0 || c.Root != "" || c.Entrypoint != filepath.Join(dir, "artisan") {
			t.Errorf("rapira %s: got %s %+v", test.line, cmd.name, c)
		}
	}
}

func TestPHPArgumentsAreLeftToEngine(t *testing.T) {
	chdirToFixture(t, "")
	for _, line := range []string{"artisan migrate --help", "missing.php", "-r 1", "-v", "-d a=b artisan", "--ini", "--define=a=b.c", "-- a"} {
		if name := mustParseCommand(t, line).name; name != "php" {
			t.Errorf("rapira %s: got the command %s, expected php", line, name)
		}
	}
	for _, args := range []string{"./artisan -- -h", "-- a b", "-d a=b artisan --help", "--version", "missing.php"} {
		if cmd := mustParseCommand(t, "run "+args); cmd.name != "run" || !slices.Equal(cmd.config.Args, strings.Fields(args)) {
			t.Errorf("rapira run %s: got %s %q", args, cmd.name, cmd.config.Args)
		}
	}
}

func TestFlagOverridesConfigFile(t *testing.T) {
	dir := chdirToFixture(t, `http = {listen = [":1", ":2"], root = "missing", server_port = 443}
		pool = {entrypoint = "missing.php", processes = 9, classic = true}
		supervisor.user = "no-such-user"`)
	c := mustParseCommand(t, "serve --listen=:3 --processes 2 app.php --config rapira.toml --classic=false "+
		"--listen unix:s --root public --user ME --ready-fd=3").config
	got := fmt.Sprintln(c.Listen, c.Processes, c.Entrypoint, c.ExecutionMode == modeClassic, c.Root, c.Credentials, c.ReadyFD, c.ServerPort)
	if expected := fmt.Sprintf("[:3 unix:%s/s] 2 %[1]s/app.php false %[1]s/public <nil> 3 443\n", dir); got != expected {
		t.Errorf("got %sexpected %s", got, expected)
	}
}

func TestServeAndWorkRequireUserAsRoot(t *testing.T) {
	chdirToFixture(t, "")
	for name, needsUser := range map[string]bool{"serve": true, "work": true, "check": false, "run": false} {
		if _, err := parseCommand([]string{name, "app.php"}); (err != nil) != (needsUser && os.Geteuid() == 0) {
			t.Errorf("%s as uid %d: %v", name, os.Geteuid(), err)
		}
	}
}

func TestStatusAndReloadReadOnlyPidfileKey(t *testing.T) {
	dir := chdirToFixture(t, "pool = {entrypoint = 'missing.php', typo = 1}\nsupervisor = {user = false, pidfile = 'a.pid'}")
	t.Setenv("RAPIRA_LOG", "loud")
	for _, test := range []struct{ line, pidfile, format string }{
		{"status --config rapira.toml", "a.pid", "table"},
		{"status --pidfile b.pid --format=json", "b.pid", "json"},
		{"reload --pidfile b.pid --config rapira.toml", "b.pid", "table"},
	} {
		if cmd := mustParseCommand(t, test.line); cmd.config.Pidfile != filepath.Join(dir, test.pidfile) || cmd.format != test.format {
			t.Errorf("rapira %s: got %s, %s", test.line, cmd.config.Pidfile, cmd.format)
		}
	}
}
