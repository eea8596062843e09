package tests

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

// cachingApp performs the action in the query string, and reports whether OPcache is enabled.
const cachingApp = `
	if (isset($_GET['reset'])) {
		opcache_reset();
	}
	// A full cache restarts only if it has wasted memory, which the old versions of an edited file provide.
	for ($n = 0; isset($_GET['fill']) && !opcache_get_status(false)['cache_full'] && $n < 1000; $n++) {
		file_put_contents('big.php', "<?php return '".str_pad("$n", 1 << 18, 'x')."';");
		touch('big.php', 1000000000 + $n);
		opcache_invalidate('big.php', true);
		require 'big.php';
	}
	$status = opcache_get_status(false);
	echo $status['opcache_enabled'] && !$status['cache_full'] && !$status['restart_pending'] ? 'working' : 'stuck';`

func TestPoolRecoversOPcacheAfterResetOrExhaustion(t *testing.T) {
	for _, cause := range []string{"reset", "fill"} {
		t.Run(cause, func(t *testing.T) {
			runInBothModes(t, func(t *testing.T, m mode) {
				s := startServer(t, m.newAppOptions(cachingApp, serverOptions{config: "pool.processes = 2", ini: "opcache.memory_consumption=16\nopcache.interned_strings_buffer=1"}))
				c := s.dial()
				expectEqual(t, "the cache at first", c.get("/").body, "working")
				expectEqual(t, "the cache after "+cause, c.get("/?"+cause).body, "stuck")
				waitUntil(t, "a working cache", func() bool {
					r := c.get("/")
					expectEqual(t, "the status", r.StatusCode, 200)
					return r.body == "working"
				})
				st := s.getStatus()
				expectEqual(t, "crashes", st.Crashes, 0)
				expectEqual(t, "the generation", st.Generation, map[mode]int{classic: 1, worker: 2}[m])
			})
		})
	}
}

func TestOPcacheResetInEveryRequestCausesNoRestartLoop(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(cachingApp, serverOptions{config: "pool.processes = 2"}))
	c := s.dial()
	startedAt := time.Now()
	for time.Since(startedAt) < 4*time.Second {
		expectEqual(t, "the status", c.get("/?reset").StatusCode, 200)
		time.Sleep(10 * time.Millisecond) // limits the request rate
	}
	s.waitForLog("OPcache was reset", 1)
	reloads := strings.Count(s.log(), "OPcache was reset")
	if allowed := 1 + int(time.Since(startedAt)/(10*time.Second)); reloads > allowed {
		t.Errorf("%d reloads, where the throttle allows %d", reloads, allowed)
	}
}

func TestEditedIncludeIsRecompiled(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`require 'view.php';`, serverOptions{files: map[string]string{"view.php": "old"}}))
		expectEqual(t, "before", s.get("/").body, "old")
		writeFile(t, s.path("view.php"), "new")
		waitUntil(t, "the new text", func() bool { return s.get("/").body == "new" })
	})
}

// Template engines write compiled views at request time.
func TestFileWrittenAfterBootIsCached(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			is_file('view.php') || file_put_contents('view.php', '<?php return 1;');
			require 'view.php';
			echo json_encode(opcache_is_script_cached(realpath('view.php')));`, serverOptions{}))
		waitUntil(t, "the file in OPcache", func() bool { return s.get("/").body == "true" })
	})
}

func TestScriptIsCompiledOncePerPool(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			write_marker('in-'.$_GET['n']);
			wait_for_barrier('go');
			echo opcache_get_status(false)['opcache_statistics']['misses'];`, serverOptions{config: "pool.processes = 4"}))
		var clients []*client
		for n := range 4 { // each request blocks a worker, so all four workers take part
			c := s.dial()
			c.send(formatRequest("GET", "/?n="+strconv.Itoa(n), ""))
			s.waitForMarker("in-" + strconv.Itoa(n))
			clients = append(clients, c)
		}
		s.releaseBarrier("go")
		for _, c := range clients {
			expectEqual(t, "OPcache misses", c.read("GET").body, "1")
		}
	})
}
