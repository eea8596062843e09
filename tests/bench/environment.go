package main

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

//go:embed config scripts
var embedded embed.FS

const fileModificationTime = "Wed, 01 Jan 2025 00:00:00 GMT"

// An environment holds the resources that all cases share: a temporary directory, the sites in it, and two cores.
type environment struct {
	ctx       context.Context
	dir       string
	serverCPU string
	sites     map[string]site
	apps      []string // the applications that close must tear down
}

// A site is the set of files that a server serves.
type site struct {
	root          string // the document root; empty if there are no static files
	classicScript string
	workerScript  string
	rootIsEntry   bool // rapira's entrypoint is root instead of classicScript
	hasAutoloader bool // the site autoloads classes, so rapira must preload some
}

func newEnvironment(ctx context.Context) (*environment, error) {
	env := &environment{ctx: ctx, sites: map[string]site{}}
	if _, err := exec.LookPath(rapira.getBinary()); err != nil {
		return nil, fmt.Errorf("%w: run make, or set RAPIRA", err)
	}
	if err := env.runCommand("packaging/need-packages.sh", "nginx", "php8.2-fpm", "php8.2-opcache", "wrk"); err != nil {
		return nil, err
	}
	if err := env.assignCPUs(); err != nil {
		return nil, err
	}
	// PHP may run as another user, who must be able to read the sites.
	unix.Umask(0o022)
	var err error
	if env.dir, err = os.MkdirTemp("", "rapira-bench."); err != nil {
		return nil, err
	}
	return env, os.Chmod(env.dir, 0o755)
}

func (env *environment) close() {
	env.ctx = context.Background() // an interrupted run must stop its database too
	for _, app := range env.apps {
		if err := env.runAppScript(app, "teardown"); err != nil {
			fmt.Fprintln(os.Stderr, "bench:", err)
		}
	}
	os.RemoveAll(env.dir)
}

// assignCPUs reserves one core for the servers, and pins this process, and thereby wrk and the database, to another.
func (env *environment) assignCPUs() error {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	if allowed.Count() < 2 {
		return errors.New("two CPUs are needed: one for the server, one for the load")
	}
	var cpus []string
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	env.serverCPU = cpus[0]
	runtime.GOMAXPROCS(1)
	return env.runCommand("taskset", "--all-tasks", "--pid", "--cpu-list", cpus[len(cpus)-1], strconv.Itoa(os.Getpid()))
}

func (env *environment) runCommand(name string, args ...string) error {
	cmd := exec.CommandContext(env.ctx, name, args...)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", cmd, err)
	}
	return nil
}

func (env *environment) runAppScript(app, command string) error {
	return env.runCommand("tests/apps/"+app+".sh", command, filepath.Join(env.dir, app))
}

// getSite returns the named site, and builds it on first use.
func (env *environment) getSite(name string) (site, error) {
	if s, built := env.sites[name]; built {
		return s, nil
	}
	dir := filepath.Join(env.dir, name)
	var s site
	var err error
	switch name {
	case "symfony", "laravel":
		s = site{root: dir + "/public", classicScript: dir + "/public/index.php", workerScript: dir + "/worker.php", hasAutoloader: true}
		err = env.runAppScript(name, "setup")
	case "wordpress":
		s = site{root: dir + "/www", classicScript: dir + "/www/index.php", rootIsEntry: true}
		env.apps = append(env.apps, name)
		err = env.runAppScript(name, "setup")
	case "mediawiki":
		s = site{root: dir + "/www/w", classicScript: dir + "/www/w/index.php", rootIsEntry: true}
		err = cmp.Or(env.runAppScript(name, "setup"), installMediaWiki(dir))
	case "files":
		s = site{root: dir, classicScript: dir + "/scripts/sleep.php"}
		err = errors.Join(copyScripts(dir), writeStaticFile(dir, 2*kB), writeStaticFile(dir, 5*mB))
	default:
		s = site{classicScript: dir + "/scripts/" + name + ".php", workerScript: dir + "/scripts/" + name + "-worker.php"}
		err = copyScripts(dir)
	}
	if err = cmp.Or(err, filepath.WalkDir(dir, backdateScript)); err == nil {
		env.sites[name] = s
	}
	return s, err
}

func copyScripts(dir string) error {
	scripts, err := fs.Sub(embedded, "scripts")
	if err != nil {
		return err
	}
	return os.CopyFS(dir+"/scripts", scripts)
}

// writeStaticFile creates the file that newFileRequest(size) requests.
func writeStaticFile(dir string, size int) error {
	path := dir + newFileRequest(size).path
	modified, err := http.ParseTime(fileModificationTime)
	return cmp.Or(err, os.WriteFile(path, makePayload(size), 0o644), os.Chtimes(path, modified, modified))
}

// backdateScript makes a script older than opcache.file_update_protection, so that OPcache caches it.
// It preserves the order of modification times, which frameworks use to validate their caches.
func backdateScript(path string, entry fs.DirEntry, err error) error {
	if err != nil || !entry.Type().IsRegular() || !strings.HasSuffix(path, ".php") {
		return err
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	return os.Chtimes(path, time.Time{}, info.ModTime().Add(-time.Minute))
}

// installMediaWiki creates the SQLite database and LocalSettings.php of the MediaWiki that was set up in dir.
func installMediaWiki(dir string) error {
	output, err := exec.Command("sh", "-c", `php8.2 "$0/www/w/maintenance/install.php" --dbtype sqlite --dbpath "$0/data" --confpath "$0/www/w" \
		--server http://localhost --scriptpath '' --pass fixture-password Workload Admin && chmod -R a+rwX "$0/data" "$0/www/w/LocalSettings.php"`, dir).CombinedOutput()
	if err != nil {
		return fmt.Errorf("install MediaWiki: %w: %s", err, output)
	}
	return nil
}
