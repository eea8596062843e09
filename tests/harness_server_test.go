// Package tests runs the rapira binary end to end over sockets. RAPIRA names the binary; if it is unset, one is built.
package tests

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

var binary string

func TestMain(m *testing.M) {
	directory, err := os.MkdirTemp("", "rapira-binary")
	if err != nil {
		panic(err)
	}
	os.Chmod(directory, 0o755) // some tests run the binary as another user
	binary = filepath.Join(directory, "rapira")
	install := exec.Command("go", "build", "-o", binary, "..")
	if given := os.Getenv("RAPIRA"); given != "" {
		install = exec.Command("cp", given, binary)
	}
	if out, err := install.CombinedOutput(); err != nil {
		fmt.Printf("%s: %v\n%s", install, err, out)
		os.Exit(1)
	}
	status := m.Run()
	os.RemoveAll(directory)
	os.Exit(status)
}

// serverOptions configures a server. Its temporary directory is the working directory, and tmp/ in it is TMPDIR.
type serverOptions struct {
	files        map[string]string // contents by path relative to server.dir
	config       string            // dotted keys for rapira.toml; the pidfile, the user and a free port are added unless set
	ini          string            // the content of php.ini
	command      string            // "serve" if empty
	args         []string          // appended after the command and its flags
	env          []string
	prefix       []string        // a program that execs the binary, such as prlimit
	configureCmd func(*exec.Cmd) // called immediately before cmd.Start
}

// A server is a master started by a test. Its process group is killed when the test ends.
type server struct {
	t       testing.TB
	dir     string
	cmd     *exec.Cmd
	ready   *os.File
	exited  chan struct{}
	address string // the first listener, as host:port or unix:PATH
	stdout  syncBuffer
	stderr  syncBuffer
}

type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// createTempDirectory creates a world-writable directory with files. Its path is short enough for a Unix socket.
func createTempDirectory(t testing.TB, files map[string]string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "rapira")
	requireNoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	requireNoError(t, os.Mkdir(filepath.Join(dir, "tmp"), 0o777))
	requireNoError(t, os.Chmod(filepath.Join(dir, "tmp"), 0o777))
	requireNoError(t, os.Chmod(dir, 0o777))
	for name, content := range files {
		writeFile(t, filepath.Join(dir, name), content)
	}
	return dir
}

// writeFile backdates the file, because OPcache skips files newer than opcache.file_update_protection.
func writeFile(t testing.TB, path, content string) {
	t.Helper()
	requireNoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	modified := time.Now().Add(-time.Hour)
	if old, err := os.Stat(path); err == nil && old.ModTime().Before(modified.Add(time.Minute)) {
		modified = old.ModTime().Add(time.Second)
	}
	requireNoError(t, os.WriteFile(path, []byte(content), 0o644))
	requireNoError(t, os.Chtimes(path, modified, modified))
}

// launchServer starts a master without waiting for readiness.
func launchServer(t testing.TB, options serverOptions) *server {
	t.Helper()
	s := &server{t: t, dir: createTempDirectory(t, options.files), exited: make(chan struct{})}
	config := options.config
	for key, value := range map[string]string{
		"http.listen": "127.0.0.1:0", "supervisor.pidfile": "rapira.pid", "supervisor.user": strconv.Itoa(os.Getuid()),
	} {
		if !strings.Contains(options.config, key) {
			config += fmt.Sprintf("\n%s = %q", key, value)
		}
	}
	writeFile(t, s.path("rapira.toml"), config)
	writeFile(t, s.path("php.ini"), options.ini)

	args := append(options.prefix, binary, cmp.Or(options.command, "serve"), "--config", "rapira.toml", "--ready-fd", "3")
	s.cmd = exec.Command(args[0], append(args[1:], options.args...)...)
	s.cmd.Dir, s.cmd.Stdout, s.cmd.Stderr = s.dir, &s.stdout, &s.stderr
	s.cmd.Env = append(append(os.Environ(), "RAPIRA_LOG=info", "PHPRC="+s.dir, "TMPDIR="+s.path("tmp"), "PWD="+s.dir), options.env...)
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	s.cmd.WaitDelay = 100 * time.Millisecond // an orphan may hold the pipes open
	ready, writeEnd, err := os.Pipe()
	requireNoError(t, err)
	defer writeEnd.Close()
	s.ready, s.cmd.ExtraFiles = ready, []*os.File{writeEnd}
	if options.configureCmd != nil {
		options.configureCmd(s.cmd)
	}
	requireNoError(t, s.cmd.Start())
	go func() {
		s.cmd.Wait()
		close(s.exited)
	}()
	t.Cleanup(s.cleanUp)
	return s
}

func (s *server) cleanUp() {
	syscall.Kill(-s.pid(), syscall.SIGKILL)
	<-s.exited
	s.ready.Close()
	log := s.log()
	for _, marker := range []string{"WARNING: DATA RACE", "AddressSanitizer", "runtime error:", "goroutine 1 "} {
		if strings.Contains(log, marker) {
			s.t.Errorf("the server's stderr has %q", marker)
		}
	}
	if s.t.Failed() {
		s.t.Logf("the server's stderr:\n%s", log[max(0, len(log)-8000):])
	}
}

// startServer launches a master and waits until it is ready.
func startServer(t testing.TB, options serverOptions) *server {
	t.Helper()
	s := launchServer(t, options)
	s.waitForReady()
	return s
}

func (s *server) waitForReady() {
	s.t.Helper()
	s.ready.SetReadDeadline(time.Now().Add(waitTimeout))
	if _, err := s.ready.Read(make([]byte, 1)); err != nil {
		s.t.Fatalf("the server did not become ready: %v", err)
	}
	if listen := s.getStatus().Listen; len(listen) > 0 {
		s.address = strings.TrimPrefix(listen[0], "http://")
	}
}

func (s *server) path(name string) string { return filepath.Join(s.dir, name) }
func (s *server) pid() int                { return s.cmd.Process.Pid }
func (s *server) log() string             { return s.stderr.String() }

func (s *server) signal(sig syscall.Signal) {
	s.t.Helper()
	requireNoError(s.t, s.cmd.Process.Signal(sig))
}

// wait waits for the master to exit, and returns its exit status.
func (s *server) wait() int {
	s.t.Helper()
	select {
	case <-s.exited:
	case <-time.After(waitTimeout):
		s.t.Fatal("the master did not exit")
	}
	return s.cmd.ProcessState.ExitCode()
}

// waitForLog waits until text has been logged count times.
func (s *server) waitForLog(text string, count int) {
	s.t.Helper()
	waitUntil(s.t, fmt.Sprintf("%d log records with %q", count, text), func() bool { return strings.Count(s.log(), text) >= count })
}

// runControlCommand runs rapira status or rapira reload on this server.
func (s *server) runControlCommand(verb string, args ...string) result {
	s.t.Helper()
	return runRapira(s.t, s.dir, append([]string{verb, "--config", "rapira.toml"}, args...)...)
}

type statusReport struct {
	Pid, Processes, Generation, Running, Idle int
	Handled, Errors, Recycles, Crashes        int
	State                                     string
	CanServe                                  bool `json:"can_serve"`
	AcceptQueue                               int  `json:"accept_queue"`
	PreloadedClasses                          int  `json:"preloaded_classes"`
	Listen                                    []string
	StatusListen                              string `json:"status_listen"`
	Workers                                   []workerStatus
}

type workerStatus struct {
	Slot, Pid, Generation, Handled, Errors int
	State, Method, Path                    string
	Memory                                 int     `json:"memory_bytes"`
	AgeSeconds                             float64 `json:"age_seconds"`
	RequestSeconds                         float64 `json:"request_seconds"`
}

func (s *server) getStatus() (st statusReport) {
	s.t.Helper()
	out := s.runControlCommand("status", "--format", "json")
	if err := json.Unmarshal([]byte(out.stdout), &st); err != nil {
		s.t.Fatalf("rapira status: %v: %+v", err, out)
	}
	return st
}

// waitForStatus returns the first status that satisfies ok.
func (s *server) waitForStatus(description string, ok func(statusReport) bool) (st statusReport) {
	s.t.Helper()
	waitUntil(s.t, description, func() bool {
		st = s.getStatus()
		return ok(st)
	})
	return st
}

// shortControlTimeout is for tests that wait until it expires. It also bounds each boot, so it allows for a loaded machine.
const shortControlTimeout, shortControlTimeoutConfig = 5 * time.Second, "supervisor.process_control_timeout_secs = 5"

var poolConfigs = map[string]string{
	"static":   "pool.processes = 4\n",
	"dynamic":  "pool.processes = 4\npool.mode = 'dynamic'\npool.min_spare = 1\npool.max_spare = 3\n",
	"ondemand": "pool.processes = 4\npool.mode = 'ondemand'\n",
}

// runForEachPoolMode runs test once per pool mode, with the configuration lines for that mode.
func runForEachPoolMode(t *testing.T, test func(t *testing.T, pool string)) {
	for name, config := range poolConfigs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, config)
		})
	}
}

// waitForIdlePool waits until the pool has exactly size workers, all idle, and returns their sorted PIDs.
func (s *server) waitForIdlePool(size int) (pids []int) {
	s.t.Helper()
	st := s.waitForStatus(fmt.Sprintf("a pool of %d idle workers", size), func(st statusReport) bool {
		return st.State == "ready" && st.Idle == size && len(st.Workers) == size
	})
	for _, w := range st.Workers {
		pids = append(pids, w.Pid)
	}
	slices.Sort(pids)
	return pids
}

// mustReload runs rapira reload, which blocks until the reload has completed.
func (s *server) mustReload() {
	s.t.Helper()
	if out := s.runControlCommand("reload"); out.exitCode != 0 {
		s.t.Fatalf("rapira reload: %+v", out)
	}
}

// waitForRecord returns the first log record that contains text.
func (s *server) waitForRecord(text string) string {
	s.t.Helper()
	s.waitForLog(text, 1)
	return s.findRecords(text)[0]
}

func (s *server) findRecords(text string) []string {
	return slices.DeleteFunc(strings.Split(s.log(), "\n"), func(line string) bool { return !strings.Contains(line, text) })
}

func (s *server) expectNoErrorRecords() {
	s.t.Helper()
	expectEqual(s.t, "records at level error", strings.Join(s.findRecords(" ERROR "), "\n"), "")
}

// withNonRootUser makes PHP run unprivileged even if the tests run as root.
func withNonRootUser(options serverOptions) serverOptions {
	if os.Getuid() == 0 {
		options.config += "\nsupervisor.user = '54331'"
	}
	return options
}

// waitForReconcileIntervals sleeps for count intervals, for tests of actions that the master must not take.
func (s *server) waitForReconcileIntervals(count int) {
	s.t.Helper()
	time.Sleep(time.Duration(count)*time.Second + 100*time.Millisecond)
	s.getStatus() // the master responds only after it has processed the elapsed time
}

func (s *server) expectCleanStop() {
	s.t.Helper()
	s.signal(syscall.SIGTERM)
	expectEqual(s.t, "exit status", s.wait(), 0)
}

// expectGracefulExit checks that the exit of pid was logged with reason, and that no crash was recorded.
func (s *server) expectGracefulExit(pid int, reason string) {
	s.t.Helper()
	record := s.waitForRecord(fmt.Sprintf("worker retired pid=%d ", pid))
	expectContains(s.t, "the record", record, " INFO ")
	expectContains(s.t, "the record", record, "master: ")
	expectContains(s.t, "the record", record, reason)
	expectEqual(s.t, "crashes", s.getStatus().Crashes, 0)
	s.expectNoErrorRecords()
}

func (s *server) expectNoPidfile() {
	s.t.Helper()
	for _, name := range []string{"rapira.pid", "rapira.pid.sock"} {
		if _, err := os.Lstat(s.path(name)); err == nil {
			s.t.Errorf("%s exists", name)
		}
	}
}

func (s *server) readPidfile() string {
	s.t.Helper()
	text, err := os.ReadFile(s.path("rapira.pid"))
	requireNoError(s.t, err)
	return string(text)
}
