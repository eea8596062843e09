package tests

import (
	"os"
	"strconv"
	"strings"
	"testing"
)

// sessionCounterApp counts the requests of a session, and then runs failingApp.
const sessionCounterApp = `
	if (session_status() !== PHP_SESSION_ACTIVE) {
		session_start();
	}
	$_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;
	header('X-Visits: '.$_SESSION['visits']);` + failingApp

// A sessionClient keeps the session cookie, as a browser does.
type sessionClient struct {
	*client
	cookie string
}

func (v *sessionClient) expectVisit(target string, count int) {
	v.t.Helper()
	r := v.get(target, "Cookie: "+v.cookie)
	if set := r.Header.Get("Set-Cookie"); set != "" {
		v.cookie, _, _ = strings.Cut(set, ";")
	}
	expectEqual(v.t, "visits at "+target, r.Header.Get("X-Visits"), strconv.Itoa(count))
}

func TestSessionDoesNotLeakToNextClient(t *testing.T) {
	for _, ini := range []string{"session.auto_start=0", "session.auto_start=1"} {
		t.Run(ini, func(t *testing.T) {
			runInBothModes(t, func(t *testing.T, m mode) {
				s := startServer(t, m.newAppOptions(sessionCounterApp, serverOptions{ini: tempSessionINI + ini}))
				a := sessionClient{client: s.dial()}
				for n, outcome := range []string{"exit", "throw", "return"} {
					a.expectVisit("/?"+outcome, n+1)
					b := sessionClient{client: s.dial()}
					b.expectVisit("/", 1)
					if b.cookie == "" || b.cookie == a.cookie {
						t.Errorf("after %s, the new client has the cookie %q and the previous client %q", outcome, b.cookie, a.cookie)
					}
				}
			})
		})
	}
}

func TestFatalErrorSavesAndUnlocksSession(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(sessionCounterApp, serverOptions{ini: tempSessionINI + "memory_limit=16M", config: "pool.processes = 2"}))
		v := sessionClient{client: s.dial()}
		v.expectVisit("/", 1)
		for n, failure := range []string{"memory", "shutdown-fatal", "throw", "fiber", "none"} {
			v.client = s.dial()
			v.expectVisit("/?"+failure, n+2)
		}
	})
}

// The save handler writes the session data to the marker "stored-ID".
const sessionStores = `
	final class Store implements SessionHandlerInterface
	{
		public function open(string $path, string $name): bool { return true; }
		public function close(): bool { return true; }
		public function read(string $id): string { return (string) @file_get_contents(getenv('PHPRC')."/stored-$id"); }
		public function write(string $id, string $data): bool { write_marker("stored-$id", $data); return true; }
		public function destroy(string $id): bool { return true; }
		public function gc(int $max_lifetime): int { return 0; }
	}
	final class Wrapping extends SessionHandler
	{
		public function write(string $id, string $data): bool { write_marker("stored-$id", $data); return parent::write($id, $data); }
	}
	function use_store(): void { session_set_save_handler(new Store()); }
	function use_wrapping(): void { session_set_save_handler(new Wrapping()); }
	function use_callables(): void
	{
		$s = new Store();
		session_set_save_handler($s->open(...), $s->close(...), $s->read(...), $s->write(...), $s->destroy(...), $s->gc(...));
	}
`

func TestSessionsPersistWhereverSaveHandlerIsSet(t *testing.T) {
	for _, use := range []string{"use_store();", "use_wrapping();", "use_callables();"} {
		for when, code := range map[string][2]string{
			"at boot":              {use, ""},
			"in the first request": {"", `static $first = true; if ($first) { ` + use + ` } $first = false;`},
			"in each request":      {"", use},
		} {
			t.Run(use+when, func(t *testing.T) {
				runInBothModes(t, func(t *testing.T, m mode) {
					s := startServer(t, m.newAppOptionsWithBoot(sessionStores+code[0], code[1]+sessionCounterApp, serverOptions{ini: tempSessionINI + "memory_limit=16M"}))
					v := sessionClient{client: s.dial()}
					for n, outcome := range []string{"return", "exit", "throw", "return"} {
						v.expectVisit("/?"+outcome, n+1)
					}
					stored, err := os.ReadFile(s.path("stored-" + strings.TrimPrefix(v.cookie, "PHPSESSID=")))
					requireNoError(t, err)
					expectEqual(t, "what the handler stored", string(stored), "visits|i:4;")
				})
			})
		}
	}
}

func TestSessionCanBeRegeneratedAndDestroyed(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(sessionCounterApp+`
			isset($_GET['renew']) && session_regenerate_id(true);
			isset($_GET['destroy']) && session_destroy();`, serverOptions{ini: tempSessionINI + "output_buffering=1"}))
		v := sessionClient{client: s.dial()}
		v.expectVisit("/", 1)
		old := v
		v.expectVisit("/?renew", 2)
		old.expectVisit("/", 1)
		v.expectVisit("/?destroy", 3)
		v.expectVisit("/", 1)
	})
}
