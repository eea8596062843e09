package tests

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// expectNoBusyLoop measures the CPU time of a blocked server. A busy loop would consume a whole CPU.
func (s *server) expectNoBusyLoop() {
	s.t.Helper()
	used := func() (total time.Duration) {
		for _, p := range s.listGroupProcesses("") {
			total += p.cpu
		}
		return total
	}
	before := used()
	time.Sleep(time.Second)
	if spent := used() - before; spent > 400*time.Millisecond {
		s.t.Errorf("the blocked server used %v of CPU time in 1 s", spent)
	}
}

// lowerResourceLimit sets a soft limit of pid, and returns a function that restores it.
func lowerResourceLimit(t *testing.T, pid int, resource string, value int) (restore func()) {
	t.Helper()
	prlimit := func(args ...string) string {
		cmd := exec.Command("prlimit", append([]string{"--pid", strconv.Itoa(pid)}, args...)...)
		if os.Getuid() == 0 { // as the process owner, because root in a container may lack CAP_SYS_RESOURCE
			var uid uint32
			fmt.Sscan(readProcValue(t, fmt.Sprintf("/proc/%d/status", pid), "Uid"), &uid)
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, NoSetGroups: true}}
		}
		out := runCommand(t, cmd)
		if out.exitCode != 0 {
			t.Fatalf("%s: %s", cmd, out.stderr)
		}
		return strings.TrimSpace(out.stdout)
	}
	old := prlimit("--"+resource, "--noheadings", "--output", "SOFT")
	prlimit(fmt.Sprintf("--%s=%d:", resource, value))
	return func() { prlimit(fmt.Sprintf("--%s=%s:", resource, old)) }
}

// withUID runs the whole server as an otherwise unused uid. Root is exempt from some limits,
// and the kernel counts processes and in-flight descriptors per user.
func withUID(t *testing.T, uid uint32, options serverOptions) serverOptions {
	skipUnlessRoot(t, "run the server as a user of its own")
	options.config += fmt.Sprintf("\nsupervisor.user = '%d'", uid)
	options.configureCmd = func(cmd *exec.Cmd) { cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: uid} }
	return options
}

func withLowDescriptorLimit(options serverOptions) serverOptions {
	options.prefix = []string{"prlimit", "--nofile=128:128"}
	return options
}

// Tests with a low descriptor limit run sequentially, because other tests' in-flight descriptors count against the limit.
func TestNewConnectionsQueueAtDescriptorLimit(t *testing.T) {
	s := startServer(t, withLowDescriptorLimit(worker.newTestAppOptions("")))
	early := s.dial()
	early.getServingPID("/")
	clients := s.dialMany(200)
	for _, c := range clients {
		c.send(formatRequest("POST", "/", "hello"))
	}
	expectContains(t, "the record", s.waitForRecord("cannot take new connections"), "open files")
	s.expectNoBusyLoop()
	expectEqual(t, "records", len(s.findRecords("cannot take new connections")), 1)
	requireNoError(t, early.tryEcho("/", strings.Repeat("b", 200_000))) // a descriptor is still available for the spool file
	for _, c := range clients {
		requireNoError(t, c.tryReadEcho("hello"))
		c.Close()
	}
	expectEqual(t, "crashes", s.getStatus().Crashes, 0)
}

// The kernel closes the descriptors of a message if the receiver is at its descriptor limit.
func TestConnectionsHandedOffToWorkerAtDescriptorLimitAreNotReset(t *testing.T) {
	s := startServer(t, withLowDescriptorLimit(worker.newTestAppOptions("pool.processes = 2")))
	s.waitForIdlePool(2)
	clients := s.dialMany(72) // exceeds one worker's connection limit
	for _, c := range clients {
		c.getServingPID("/")
	}
	held, _ := s.blockWorker("held")
	for _, c := range clients {
		c.send(formatRequest("POST", "/", "hello"))
	}
	s.waitForLog("cannot take new connections", 1)
	s.unblockWorkers([]*client{held}, "go")
	for _, c := range clients {
		requireNoError(t, c.tryReadEcho("hello"))
	}
}

// RLIMIT_NOFILE also bounds a user's in-flight descriptors, and the master must send some to start a worker.
func TestHandoffQueueAboveDescriptorLimitDoesNotBlockRespawns(t *testing.T) {
	t.Parallel()
	s := startServer(t, withUID(t, 54330, withLowDescriptorLimit(worker.newTestAppOptions("pool.processes = 4"))))
	pids := s.waitForIdlePool(4)
	clients := s.dialMany(160) // above the descriptor limit, and below the connection limit of four workers
	for _, c := range clients {
		c.getServingPID("/")
	}
	suspendProcess(t, s.pid()) // so that all four workers exit before the first is replaced
	for _, pid := range pids {
		requireNoError(t, syscall.Kill(pid, syscall.SIGQUIT))
	}
	waitUntil(t, "the workers to stop accepting", func() bool {
		for _, pid := range pids {
			for _, port := range listTCPPeerPorts(t, pid) {
				if port == 0 {
					return false
				}
			}
		}
		return true
	})
	s.signal(syscall.SIGCONT)
	for _, c := range clients {
		c.getServingPID("/")
	}
}

func TestClientsQueueWhenPHPExhaustsDescriptors(t *testing.T) {
	s := startServer(t, withLowDescriptorLimit(worker.newAppOptions(`
		header('X-Pid: '.getmypid());
		for ($GLOBALS['files'] = []; isset($_GET['leak']) && ($file = @fopen('/dev/null', 'r'));) {
			$GLOBALS['files'][] = $file;
		}`, serverOptions{})))
	leaker := s.dial()
	leaker.getServingPID("/?leak")
	waiting := s.dial()
	waiting.send(formatRequest("GET", "/", ""))
	expectContains(t, "the record", s.waitForRecord("cannot take new connections"), "too many open files")
	s.expectNoBusyLoop()
	leaker.getServingPID("/")
	expectEqual(t, "status", waiting.read("GET").StatusCode, 200)
}

func TestMasterOutOfDescriptorsLogsErrorAndRecovers(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newTestAppOptions(""))
	restore := lowerResourceLimit(t, s.pid(), "nofile", 8)
	s.signal(syscall.SIGHUP)
	expectContains(t, "the record", s.waitForRecord("reload failed"), "too many open files")
	s.expectRequestQueuedUntil(restore, "too many open files")
	s.mustReload()
}

// expectRequestQueuedUntil recycles the only worker, whose respawn fails with cause.
// The next request must stay queued, and be served after restore is called.
func (s *server) expectRequestQueuedUntil(restore func(), cause string) {
	s.t.Helper()
	c := s.dial()
	pid := c.getServingPID("/")
	requireNoError(s.t, syscall.Kill(pid, syscall.SIGQUIT))
	waitForExit(s.t, pid)
	c.send(formatRequest("GET", "/", ""))
	expectContains(s.t, "the record", s.waitForRecord("worker failed to boot"), cause)
	s.expectNoBusyLoop()
	restore()
	expectEqual(s.t, "status", c.read("GET").StatusCode, 200)
}

func TestForkFailureQueuesRequestsAndPoolRecovers(t *testing.T) {
	t.Parallel()
	for _, pool := range []string{"static", "ondemand"} {
		t.Run(pool, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, withNonRootUser(worker.newTestAppOptions(fmt.Sprintf("pool.mode = %q", pool)))) // root is exempt from RLIMIT_NPROC
			s.dial().getServingPID("/")
			s.expectRequestQueuedUntil(lowerResourceLimit(t, s.waitForOneEngine(), "nproc", 1), "fork: Resource temporarily unavailable")
		})
	}
}

// RLIMIT_NPROC counts threads, so a worker can be forked and still fail to start Go's runtime.
func TestPoolAboveProcessLimitServesWithFewerWorkers(t *testing.T) {
	t.Parallel()
	s := startServer(t, withUID(t, 54332, worker.newTestAppOptions("pool.processes = 2")))
	s.dial().getServingPID("/")
	pids, threads := s.waitForIdlePool(2), 0
	for _, p := range s.listGroupProcesses("") {
		threads += len(listThreads(p.pid))
	}
	capacity := threads - len(listThreads(pids[0])) + 2 // exactly enough for the double fork
	restore := lowerResourceLimit(t, s.waitForOneEngine(), "nproc", capacity)
	requireNoError(t, syscall.Kill(pids[0], syscall.SIGQUIT))
	expectContains(t, "the record", s.waitForRecord("limit on processes and threads"), "worker failed to boot")
	s.dial().getServingPID("/")
	restore()
	s.waitForIdlePool(2)
	expectEqual(t, "a traceback is in the log", strings.Contains(s.log(), "goroutine "), false)
}

// Go aborts a process that cannot create a thread, so the master and the workers must create all threads at startup.
func TestRunningServerSurvivesExhaustedProcessLimit(t *testing.T) {
	t.Parallel()
	s := startServer(t, withUID(t, 54333, worker.newTestAppOptions("pool.processes = 2")))
	pids := s.waitForIdlePool(2)
	var restores []func()
	for _, p := range s.listGroupProcesses("") {
		restores = append(restores, lowerResourceLimit(t, p.pid, "nproc", 1))
	}
	load := s.startBackgroundLoad()
	for range 20 {
		expectContains(t, "rapira reload", s.runControlCommand("reload").stderr, "resource temporarily unavailable")
		s.signal(syscall.SIGUSR1)
		requireNoError(t, s.dial().tryEcho("/?work=3", strings.Repeat("b", 1<<20)))
	}
	load.stop()
	expectEqual(t, "workers", fmt.Sprint(s.waitForIdlePool(2)), fmt.Sprint(pids))
	for _, restore := range restores {
		restore()
	}
	s.mustReload()
}

func TestFullTempDirectoryRejectsLargeBodiesAndBlocksPHPOnSlowClients(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prefix []string
		cause  string
	}{
		"small file system": {[]string{"unshare", "-rm", "sh", "-c", `mount -t tmpfs -o size=1m tmpfs "$TMPDIR" && exec "$@"`, "sh"}, "no space left"},
		"file size limit":   {[]string{"prlimit", "--fsize=1048576"}, "file too large"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := worker.newTestAppOptions("")
			if options.prefix = c.prefix; c.prefix[0] == "unshare" {
				if out, err := exec.Command("unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", t.TempDir()).CombinedOutput(); err != nil {
					t.Skipf("no private mounts here: %s", out)
				}
				options.config += "\nsupervisor.user = 'root'"
			}
			s := startServer(t, options)
			expectEqual(t, "status of a body that does not fit", s.do("POST", "/", strings.Repeat("b", 4<<20)).StatusCode, 500)
			expectContains(t, "the record", s.waitForRecord("cannot spool a request body"), c.cause)

			slow := s.beginDownload()
			expectContains(t, "the record", s.waitForRecord("cannot spool a response"), c.cause)
			s.expectNoBusyLoop()
			slow.finishDownload()
			requireNoError(t, s.dial().tryEcho("/", strings.Repeat("b", 200_000)))
			expectEqual(t, "crashes", s.getStatus().Crashes, 0)
		})
	}
}

// startWithMemoryLimit starts a server whose worker can map 80 MiB more, and returns a client of that worker.
func startWithMemoryLimit(t *testing.T, m mode, memoryLimit string) (*server, *client) {
	s := startServer(t, m.newAppOptions(`
		header('X-Pid: '.getmypid());
		for ($hoard = 'h'; isset($_GET['greedy']);) {
			$hoard = str_repeat($hoard, 2);
		}`, serverOptions{ini: "memory_limit = " + memoryLimit}))
	c := s.dial()
	pid := c.getServingPID("/")
	var kilobytes int
	_, err := fmt.Sscan(readProcValue(t, fmt.Sprintf("/proc/%d/status", pid), "VmData"), &kilobytes)
	requireNoError(t, err)
	lowerResourceLimit(t, pid, "data", kilobytes<<10+80<<20)
	return s, c
}

func TestMemoryLimitBelowAddressSpaceLimitGives500(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s, c := startWithMemoryLimit(t, m, "32M")
		for range 10 { // in total far above the address space limit
			expectEqual(t, "status", c.get("/?greedy").StatusCode, 500)
			c.getServingPID("/")
		}
		expectContains(t, "the record", s.waitForRecord("Allowed memory size"), " ERROR php: ")
		expectEqual(t, "crashes", s.getStatus().Crashes, 0)
	})
}

// When mmap fails, PHP either raises a fatal error or exits immediately, as under any SAPI.
func TestRequestHittingAddressSpaceLimitIsLoggedAndNextIsServed(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s, c := startWithMemoryLimit(t, m, "-1")
		c.send(formatRequest("GET", "/report?greedy", ""))
		if r, err := c.tryRead("GET"); err == nil {
			expectEqual(t, "status", r.StatusCode, 500)
		} else {
			expectContains(t, "the record", s.waitForRecord("worker crashed"), "path=/report")
		}
		s.waitForLog("Out of memory", 1)
		s.dial().getServingPID("/")
	})
}

// startVerboseServer starts a server that logs 4 KB per request to a pipe, and returns the pipe's read end.
func startVerboseServer(t *testing.T, prefix ...string) (*server, *os.File) {
	reader, writer, err := os.Pipe()
	requireNoError(t, err)
	defer writer.Close()
	t.Cleanup(func() { reader.Close() })
	return startServer(t, worker.newAppOptions(`error_log(str_repeat('e', 4000)); echo file_get_contents('php://input');`, serverOptions{
		config: "pool.processes = 2\npool.max_requests = 400", prefix: prefix,
		configureCmd: func(cmd *exec.Cmd) { cmd.Stderr = writer },
	})), reader
}

// expectRequestsServed makes the server log far more than a pipe's capacity, across recycles and a reload.
func (s *server) expectRequestsServed() {
	s.t.Helper()
	load := startLoad(s.t, s.address, 4, 0)
	load.waitForResponses(1300)
	for range 100 { // the master's log buffer must overflow too
		s.signal(syscall.SIGUSR1)
		load.waitForResponses(1)
	}
	s.mustReload()
	load.stop()
	s.waitForIdlePool(2)
	s.expectNoBusyLoop()
	expectEqual(s.t, "crashes", s.getStatus().Crashes, 0)
}

func TestServerKeepsServingAfterStderrReaderExits(t *testing.T) {
	t.Parallel()
	s, reader := startVerboseServer(t)
	reader.Close()
	s.expectRequestsServed()
	s.expectCleanStop()
}

func TestServerServesWithStderrClosedAtStartup(t *testing.T) {
	t.Parallel()
	s, _ := startVerboseServer(t, "sh", "-c", `exec "$@" <&- >&- 2>&-`, "sh")
	s.expectRequestsServed()
	s.expectCleanStop()
}

func TestServerServesAndStopsWhenStderrIsNeverRead(t *testing.T) {
	t.Parallel()
	s, _ := startVerboseServer(t)
	s.expectRequestsServed()
	s.expectCleanStop()
}

func TestResumedStderrReaderGetsDroppedRecordCount(t *testing.T) {
	t.Parallel()
	s, reader := startVerboseServer(t)
	s.expectRequestsServed()
	go io.Copy(&s.stderr, reader)
	waitUntil(t, "a count of the dropped records", func() bool {
		s.signal(syscall.SIGUSR1)
		return strings.Contains(s.log(), "dropped")
	})
}

func TestTenThousandStalledConnectionsDoNotBlockOthers(t *testing.T) {
	t.Parallel()
	var limit syscall.Rlimit
	if requireNoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)); limit.Max < 16_000 {
		t.Skipf("the hard limit on open files is only %d", limit.Max)
	}
	s := startServer(t, worker.newTestAppOptions("pool.processes = 2\nhttp.keepalive_timeout_secs = 600\nhttp.listen = 'unix:http.sock'"))
	request := formatRequest("POST", "/", "hello")
	splitOffsets := []int{0, 10, len(request) - 2} // idle, in the headers, in the body
	var stalled []*client
	for i := range 10_000 {
		stalled = append(stalled, s.dial())
		stalled[i].send(request[:splitOffsets[i%3]])
		if i%1000 == 999 { // also prevents an accept queue overflow
			s.dial().getServingPID("/")
		}
	}
	load := s.startBackgroundLoad()
	s.mustReload()
	load.waitForResponses(50)
	load.stop()
	for i, c := range stalled {
		c.send(request[splitOffsets[i%3]:])
	}
	for _, c := range stalled {
		requireNoError(t, c.tryReadEcho("hello"))
	}
	s.expectNoErrorRecords()
}
