package tests

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Each line consists of one letter, so a line that another process interrupted has a second letter or the wrong length.
const longLinesApp = `
	defined('STDERR') || define('STDERR', fopen('php://stderr', 'w'));
	$letter = $_GET['letter'];
	for ($i = 0; $i < 10; $i++) {
		Rapira\log(str_repeat($letter, 12000), Rapira\LogLevel::Error);
		file_put_contents('php://stderr', str_repeat($letter, 6000)."\n");
		fwrite(STDERR, str_repeat($letter, 100000)."\n");
		foreach ([str_repeat($letter, 10), str_repeat($letter, 20), "\n"] as $piece) {
			file_put_contents('php://stderr', $piece);
			usleep(100);
		}
	}
	fwrite(STDERR, str_repeat($letter, 5));`

func TestLongLinesStayWholeInSvlogdPipe(t *testing.T) {
	installPackages(t, "runit")
	runInBothModes(t, func(t *testing.T, m mode) {
		logDirectory := createTempDirectory(t, map[string]string{"config": "s0\n"}) // no rotation
		reader, writer, err := os.Pipe()
		requireNoError(t, err)
		svlogd := exec.CommandContext(t.Context(), "svlogd", logDirectory)
		svlogd.Stdin = reader
		requireNoError(t, svlogd.Start())
		reader.Close()
		s := startServer(t, withNonRootUser(m.newAppOptions(longLinesApp, serverOptions{
			config: "pool.processes = 4", env: []string{"RAPIRA_LOG=error,access=debug"},
			configureCmd: func(cmd *exec.Cmd) { cmd.Stderr = writer },
		})))
		writer.Close()
		s.waitForIdlePool(4)
		const letters, rounds = "abcd", 2
		var clients sync.WaitGroup
		for _, letter := range letters {
			c := s.dial()
			clients.Go(func() {
				for range rounds {
					c.trySend(formatRequest("GET", "/?letter="+string(letter), ""))
					if _, err := c.tryRead("GET"); err != nil {
						t.Error(err)
					}
				}
			})
		}
		clients.Wait()
		s.expectCleanStop()
		requireNoError(t, svlogd.Wait())

		log, err := os.ReadFile(logDirectory + "/current")
		requireNoError(t, err)
		recordPrefix, accessRecord := regexp.MustCompile(`^\S+Z ERROR app: `), regexp.MustCompile(`^\S+Z DEBUG access: .{0,300}$`)
		countByLength, accessCount := map[int]int{}, 0
		for line := range strings.SplitSeq(strings.TrimSuffix(string(log), "\n"), "\n") {
			if accessRecord.MatchString(line) {
				accessCount++
				continue
			}
			line = recordPrefix.ReplaceAllString(line, "")
			if line == "" || strings.Trim(line, line[:1]) != "" {
				t.Fatalf("a line of %d bytes is interleaved: %.80q", len(line), line)
			}
			countByLength[len(line)]++
		}
		const requestCount = len(letters) * rounds
		expectEqual(t, "access records", accessCount, requestCount)
		expectEqual(t, "line counts by length", fmt.Sprint(countByLength), fmt.Sprint(map[int]int{
			5: requestCount, 30: 10 * requestCount, 6000: 10 * requestCount, 12000: 10 * requestCount, 100000: 10 * requestCount,
		}))
	})
}

func TestLogLockIsReleasedWhenItsHolderIsKilled(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	requireNoError(t, err)
	defer reader.Close()
	s := startServer(t, classic.newAppOptions(`file_put_contents('php://stderr', str_repeat('x', 1 << 20)."\n");`, serverOptions{
		config: "pool.processes = 1", env: []string{"RAPIRA_LOG=error"}, configureCmd: func(cmd *exec.Cmd) { cmd.Stderr = writer },
	}))
	writer.Close()
	pid := s.waitForIdlePool(1)[0]
	s.dial().send(formatRequest("GET", "/", ""))
	_, err = reader.Read(make([]byte, 1)) // the worker now holds the lock, and blocks on the full pipe
	requireNoError(t, err)
	requireNoError(t, syscall.Kill(pid, syscall.SIGKILL))
	go reader.WriteTo(&s.stderr)
	s.waitForLog("worker crashed", 1)
}

func TestPHPWarningsAreLoggedUnlessALevelIsConfigured(t *testing.T) {
	t.Parallel()
	form := strings.Repeat("field[]=1&", 1499) + "field[]=1"
	for _, test := range []struct {
		config, filter string
		isLogged       bool
	}{
		{"", "", true},
		{"log.targets.access = 'debug'", "", true},
		{"", "master=info", true},
		{"log.level = 'error'", "", false},
		{"log.targets.p = 'error'", "", false},
		{"", "error", false},
	} {
		s := startServer(t, classic.newAppOptions(`Rapira\log('application warning', Rapira\LogLevel::Warning); error_log('the end');`,
			serverOptions{config: "pool.processes = 1\n" + test.config, env: []string{"RAPIRA_LOG=" + test.filter}}))
		s.do("POST", "/", form, "Content-Type: application/x-www-form-urlencoded")
		s.waitForLog("the end", 1)
		expectEqual(t, fmt.Sprintf("the warning is logged with %+v", test), strings.Contains(s.log(), "Input variables exceeded 1000"), test.isLogged)
		expectEqual(t, "records of other targets at level warn", len(s.findRecords("application warning")), 0)
	}
}
