package tests

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// soakApp appends a line to the file "ran" for each execution of a numbered request.
const soakApp = `
	if (isset($_GET['n'])) {
		header('X-Number: '.$_GET['n']);
		file_put_contents(getenv('PHPRC').'/ran', $_GET['n']."\n", FILE_APPEND);
	}
	if (isset($_GET['download'])) {
		readfile('large.txt');
	}` + testAppScript

// soakFile is the content of large.txt. It exceeds the socket buffers, and no two of its parts are equal.
var soakFile = sync.OnceValue(func() string { return buildNumberedText(6 << 20) })

// A soak runs clients that verify every response, and a fault injector that records which connections it destroys.
type soak struct {
	*server
	clientAddress string // that of the server, or of nginx in front of it
	deadline      time.Time
	numbers       atomic.Int64

	mu               sync.Mutex
	counts           map[string]int
	completed        []int64
	ports            map[int]*client  // the newest connection from each port
	expectedFailures map[*client]bool // owned by a worker when it was killed
}

// TestSoak runs each pool mode, and one pool behind nginx, for the duration RAPIRA_SOAK. RAPIRA_SEED selects the requests and faults.
func TestSoak(t *testing.T) {
	t.Parallel()
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("RAPIRA_SOAK"), "10s"))
	requireNoError(t, err)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("RAPIRA_SEED"), "1"), 10, 64)
	requireNoError(t, err)
	var pools sync.WaitGroup // not t.Parallel, which could run the subtests sequentially
	for name, m := range map[string]mode{"static": worker, "dynamic": classic, "ondemand": worker, "static behind nginx": worker} {
		pools.Go(func() {
			t.Run(name+"/"+string(m), func(t *testing.T) {
				pool, isProxied := strings.CutSuffix(name, " behind nginx")
				options := serverOptions{files: map[string]string{"large.txt": soakFile()}, config: poolConfigs[pool] + `
					http.root = '.'
					pool.max_requests = 200
					pool.max_lifetime_secs = 20
					pool.request_terminate_timeout_secs = 5
					supervisor.process_control_timeout_secs = 8`}
				k := &soak{
					server: startServer(t, m.newAppOptionsWithBoot(testAppBoot, soakApp, options)),
					counts: map[string]int{}, ports: map[int]*client{}, expectedFailures: map[*client]bool{},
				}
				if k.clientAddress = k.address; isProxied {
					k.clientAddress = k.startKeepAliveProxy().address
				}
				k.run(duration, seed)
				t.Logf("seed %d, %v: %s", seed, duration, k.formatSummary())
			})
		})
	}
	pools.Wait()
}

func (k *soak) run(duration time.Duration, seed uint64) {
	k.mustRestart() // it closes the descriptors that the master has inherited from the test's environment
	before := k.waitForSteadyState()
	k.deadline = time.Now().Add(duration)
	var clients sync.WaitGroup
	defer clients.Wait()
	for i := range uint64(8) {
		clients.Go(func() { k.runClient(rand.New(rand.NewPCG(seed, 1+i))) })
	}
	clients.Go(func() {
		for k.isRunning() {
			k.sendFailingRequest("hung requests", "&hold=hung&barrier=never", 504)
		}
	})
	for random := rand.New(rand.NewPCG(seed, 0)); k.isRunning(); {
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		k.injectFault(random)
	}
	clients.Wait()

	k.expectEachRanOnce()
	after := k.waitForSteadyState()
	expectEqual(k.t, "idle resource usage", after.held, before.held)
	if grown := (after.masterPages - before.masterPages) * os.Getpagesize(); grown > 16<<20 { // Go's heap grows to at least 4 MB before the first GC
		k.t.Errorf("the master has grown by %d bytes", grown)
	}
	k.expectCleanStop()
	k.waitForEmptyGroup()
}

func (k *soak) isRunning() bool { return time.Now().Before(k.deadline) && !k.t.Failed() }

func (k *soak) incrementCounter(description string) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.counts[description]++
	return k.counts[description]
}

func (k *soak) formatSummary() string {
	parts := []string{fmt.Sprintf("requests sent %d, answered %d", k.numbers.Load(), len(k.completed))}
	for _, description := range slices.Sorted(maps.Keys(k.counts)) {
		parts = append(parts, fmt.Sprint(description, " ", k.counts[description]))
	}
	return strings.Join(append(parts, fmt.Sprint("retirements ", len(k.findRecords("worker retired")))), ", ")
}

// connect registers the connection under the mutex, which markExpectedFailures locks before it looks up a port.
func (k *soak) connect() (*client, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	c, err := tryDial(k.t, k.clientAddress)
	if err == nil {
		k.ports[c.LocalAddr().(*net.TCPAddr).Port] = c
	}
	return c, err
}

func (k *soak) runClient(random *rand.Rand) {
	for k.isRunning() {
		c, err := k.connect()
		if err != nil {
			k.t.Error(err)
			return
		}
		for left := random.IntN(200); left >= 0 && k.isRunning() && k.sendRequest(c, random); left-- {
			time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond)
		}
		c.Close()
	}
}

// sendRequest sends one request of a random kind, and reports whether the connection is still usable.
func (k *soak) sendRequest(c *client, random *rand.Rand) bool {
	n := k.numbers.Add(1)
	target, body, status := fmt.Sprint("/?n=", n), fmt.Sprint("<", n, ">"), 200
	method, prefix := "POST", ""
	var uploadPause, downloadPause time.Duration
	switch randomValue := random.IntN(200); {
	case randomValue < 2:
		k.incrementCounter("fatal errors")
		target, status = target+"&fatal", 500
	case randomValue < 4:
		k.incrementCounter("slow uploads")
		body, uploadPause = body+soakFile()[:random.IntN(400_000)], 100*time.Millisecond
	case randomValue < 5:
		k.incrementCounter("slow downloads")
		target, prefix, downloadPause = target+"&download", soakFile(), 200*time.Millisecond
	case randomValue < 6:
		k.incrementCounter("slow static downloads")
		method, target, body, prefix, downloadPause = "GET", "/large.txt", "", soakFile(), 200*time.Millisecond
	case randomValue < 15:
		target += "&work=10"
	case randomValue < 100: // nginx would retry these
		method, body = "GET", ""
	}
	isScript := target != "/large.txt"

	text := formatRequest(method, target, body)
	offset := random.IntN(len(text))
	err := c.trySend(text[:offset])
	time.Sleep(uploadPause)
	err = cmp.Or(err, c.trySend(text[offset:]))
	time.Sleep(downloadPause)
	r, readErr := c.tryRead(method)

	k.mu.Lock()
	defer k.mu.Unlock()
	switch err = cmp.Or(err, readErr); {
	case err != nil && k.expectedFailures[c] && !os.IsTimeout(err):
		k.counts["failed with a killed worker"]++
	case err != nil:
		k.t.Errorf("%s failed, though no killed worker held it: %v", target, err)
	case r.StatusCode != status || isScript && r.Header.Get("X-Number") != fmt.Sprint(n) || status == 200 && r.body != prefix+body:
		k.t.Errorf("%s got status %d, number %s and %.60q", target, r.StatusCode, r.Header.Get("X-Number"), r.body)
	case isScript:
		k.completed = append(k.completed, n)
	}
	return err == nil
}

func (k *soak) injectFault(random *rand.Rand) {
	randomValue, pick := random.IntN(11), random.IntN(1000)
	engines := k.listGroupProcesses("rapira-engine")
	workers := slices.DeleteFunc(k.getStatus().Workers, func(w workerStatus) bool { return w.Pid == 0 }) // not yet forked
	switch {
	case randomValue == 10:
		k.incrementCounter("restarts")
		k.mustRestart()
	case randomValue < 3:
		k.incrementCounter("reloads")
		k.signal(syscall.SIGHUP)
	case randomValue < 5 && len(workers) > 0:
		k.incrementCounter("drained workers")
		syscall.Kill(workers[pick%len(workers)].Pid, syscall.SIGQUIT)
	case randomValue < 7 && len(workers) > 0 && k.clientAddress == k.address: // after SIGKILL, nginx repeats a GET
		pid := workers[pick%len(workers)].Pid
		if hungPID, _ := os.ReadFile(k.path("hung")); string(hungPID) == fmt.Sprint(pid) {
			return // the master could kill it while it is suspended, before its connections are listed
		}
		k.incrementCounter("killed workers")
		suspendProcess(k.t, pid) // so that it accepts no further connection
		k.markExpectedFailures(pid)
		syscall.Kill(pid, syscall.SIGKILL)
	case randomValue < 8 && len(engines) > 0 && k.killEngine(engines[pick%len(engines)].pid):
		k.incrementCounter("killed engines")
	case randomValue >= 8:
		k.sendFailingRequest("segfaults", "&segfault", 500)
	}
}

// killEngine skips pid if it is a newly forked worker, which briefly has the engine's process name.
func (k *soak) killEngine(pid int) bool {
	suspendProcess(k.t, pid)
	isEngine := readProcStat(pid).name == "rapira-engine"
	syscall.Kill(pid, map[bool]syscall.Signal{true: syscall.SIGKILL, false: syscall.SIGCONT}[isEngine])
	return isEngine
}

// sendFailingRequest sends a GET that ends its worker, and expects status.
func (k *soak) sendFailingRequest(description, query string, status int) {
	k.incrementCounter(description)
	c, err := k.connect()
	if err != nil {
		k.t.Error(err)
		return
	}
	defer c.Close()
	target := fmt.Sprint("/?n=", k.numbers.Add(1), query)
	err = c.trySend(formatRequest("GET", target, ""))
	r, readErr := c.tryRead("GET")
	k.mu.Lock()
	defer k.mu.Unlock()
	if err = cmp.Or(err, readErr); err != nil && !k.expectedFailures[c] || err == nil && r.StatusCode != status {
		k.t.Errorf("%s got %+v and error %v, expected status %d", target, r.Response, err, status)
	}
}

func (k *soak) markExpectedFailures(pid int) {
	peers := listTCPPeerPorts(k.t, pid)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, port := range peers {
		k.expectedFailures[k.ports[port]] = true
	}
}

func (k *soak) expectEachRanOnce() {
	text, err := os.ReadFile(k.path("ran"))
	requireNoError(k.t, err)
	ran := map[string]bool{}
	for n := range strings.FieldsSeq(string(text)) {
		if ran[n] {
			k.t.Errorf("request %s ran twice", n)
		}
		ran[n] = true
	}
	for _, n := range k.completed {
		if !ran[fmt.Sprint(n)] {
			k.t.Errorf("request %d got a response but never ran", n)
		}
	}
}

type poolUsage struct {
	held        string
	masterPages int
}

// waitForSteadyState reloads, waits for an idle pool, and measures the resources that outlive workers.
func (k *soak) waitForSteadyState() (f poolUsage) {
	k.mustReload()
	expectEqual(k.t, "idle status", k.get("/", "Connection: close").StatusCode, 200)
	engine := k.waitForOneEngine()
	var shared int
	steady := 0
	waitUntil(k.t, "the pool to become idle", func() bool {
		st, last := k.getStatus(), shared
		shared = len(listOpenDescriptors(k.pid())) - len(st.Workers) // each worker has one channel
		if steady++; shared != last || st.Idle != len(st.Workers) || st.Idle != len(k.listGroupProcesses("rapira-worker")) {
			steady = 0
		}
		return steady == 5
	})
	leftovers, err := os.ReadDir(k.path("tmp"))
	requireNoError(k.t, err)
	return poolUsage{
		fmt.Sprintf("%d descriptors in the master, %d in the engine, %d temp files", shared, len(listOpenDescriptors(engine)), len(leftovers)),
		readProcStat(k.pid()).residentPages,
	}
}
