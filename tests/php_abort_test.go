package tests

import (
	"net"
	"testing"
)

// resetConn closes the connection with a TCP reset.
func (c *client) resetConn() {
	c.t.Helper()
	requireNoError(c.t, c.Conn.(*net.TCPConn).SetLinger(0))
	c.Close()
}

func TestClientAbortRunsFinallyBlocksInWorkerMode(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptionsWithBoot(`
		final class App { public static ?string $user = null; public static PDO $db; }
		App::$db = new PDO('sqlite:'.getenv('PHPRC').'/shop.db');
		App::$db->exec('CREATE TABLE orders (id INTEGER)');`, `
		if (isset($_GET['stream'])) {
			try {
				App::$user = 'alice';
				App::$db->beginTransaction();
				while (true) { echo 'a'; flush(); usleep(1000); }
			} catch (Throwable) {
				write_marker('caught');
			} finally {
				echo 'bye'; flush();
				App::$db->rollBack();
				App::$user = null;
			}
		}
		App::$db->exec('INSERT INTO orders VALUES (1)');
		$reader = new PDO('sqlite:'.getenv('PHPRC').'/shop.db');
		echo App::$user, $reader->query('SELECT COUNT(*) FROM orders')->fetchColumn();`, serverOptions{}))
	c := s.dial()
	c.send(formatRequest("GET", "/?stream", ""))
	c.readHeaders()
	c.Close()
	for range 49 {
		s.get("/")
	}
	expectEqual(t, "the user and the stored rows", s.get("/").body, "50")
}

func TestBufferedOutputDoesNotAbortScript(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			if (!isset($_GET['pay'])) {
				return;
			}
			register_shutdown_function(static fn () => write_marker('end', $_GET['end'] ?? 'aborted'));
			write_marker('charged');
			wait_for_barrier('go');
			echo 'Thanks';
			$_GET['end'] = 'saved';`, serverOptions{ini: "output_buffering=0"}))
		c := s.dial()
		c.get("/")
		c.send(formatRequest("GET", "/?pay", ""))
		s.waitForMarker("charged")
		pid := s.getStatus().Workers[0].Pid
		descriptorCount := len(listOpenDescriptors(pid))
		c.resetConn()
		waitUntil(t, "the worker to close the connection", func() bool { return len(listOpenDescriptors(pid)) < descriptorCount })
		s.releaseBarrier("go")
		expectEqual(t, "the end of the script", s.waitForMarker("end"), "saved")
	})
}

func TestExcessOutputIsDiscarded(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		for _, header := range []string{"Content-Length: 2", "Content-Length: 3", "Status: 204"} {
			s := startEvalServer(t, m)
			s.get(buildEvalURL(`
				register_shutdown_function(static fn () => write_marker('end', $_GET['end'] ?? 'aborted'));
				header('` + header + `');
				echo 'abc'; flush();
				wait_for_barrier('go');
				echo "\n"; flush();
				$_GET['end'] = 'saved';`))
			s.releaseBarrier("go")
			expectEqual(t, header, s.waitForMarker("end"), "saved")
		}
	})
}

func TestEndlessDiscardedStreamFreesWorker(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startEvalServer(t, m)
		for _, code := range []string{
			`header('Content-Length: 2'); while (true) { echo 'abc'; flush(); usleep(1000); }`,
			`while (true) { (static function () { try { echo 'a'; flush(); } finally { return; } })(); echo 'b'; flush(); usleep(1000); }`,
			`while (true) { try { try { echo 'a'; flush(); } finally { if (!isset($n)) { throw $n = new Exception(); } } } catch (Exception) {} usleep(1000); }`,
		} {
			c := s.dial()
			c.send(formatRequest("GET", buildEvalURL(code), ""))
			c.readHeaders()
			c.Close()
			s.dial().expectConnReusable()
		}
	})
}
