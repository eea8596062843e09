package tests

import (
	"bytes"
	byteorder "encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"
)

const blockSize = 32 << 10

// blocksApp outputs ?mb megabytes in numbered blocks, or the checksum of the request body.
const blocksApp = `
	if ($_SERVER['REQUEST_METHOD'] === 'PUT') {
		echo hash_file('crc32b', 'php://input');
		return;
	}
	register_shutdown_function(static fn () => write_marker($_GET['name'] ?? 'end', (string) connection_aborted()));
	for ($n = 0; $n < 32 * (int) $_GET['mb']; $n++) {
		echo str_repeat(pack('N', $n), 8192);
		if (isset($_GET['flush'])) {
			flush();
		}
	}`

func buildNumberedBlock(n int) []byte {
	return bytes.Repeat(byteorder.BigEndian.AppendUint32(nil, uint32(n)), blockSize/4)
}

// requestBlocks sends the request without reading the response.
func (s *server) requestBlocks(megabytes int, query string) *client {
	s.t.Helper()
	c := s.dial()
	c.send(formatRequest("GET", fmt.Sprintf("/?mb=%d&%s", megabytes, query), ""))
	return c
}

func (c *client) expectBlocks(megabytes int) {
	c.t.Helper()
	body, block := c.readHeaders().Body, make([]byte, blockSize)
	for n := range megabytes << 20 / blockSize {
		c.send("") // renews the deadline
		if _, err := io.ReadFull(body, block); err != nil || !bytes.Equal(block, buildNumberedBlock(n)) {
			c.t.Fatalf("block %d is %.40q: %v", n, block, err)
		}
	}
	if n, err := io.Copy(io.Discard, body); n > 0 || err != nil {
		c.t.Errorf("%d bytes too many: %v", n, err)
	}
}

// newSmallTempDirectoryOptions gives the server a TMPDIR of 64 MiB, so that it spools at most 32 MiB.
func newSmallTempDirectoryOptions(t *testing.T) serverOptions {
	if out, err := exec.Command("unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", t.TempDir()).CombinedOutput(); err != nil {
		t.Skipf("no private mounts here: %s", out)
	}
	return worker.newAppOptions(blocksApp, serverOptions{
		config: "http.write_timeout_secs = 600\nsupervisor.user = 'root'",
		prefix: []string{"unshare", "-rm", "sh", "-c", `mount -t tmpfs -o size=64m tmpfs "$TMPDIR" && exec "$@"`, "sh"},
	})
}

// waitForSpoolSize waits until megabytes have been written to the spool files, and returns their size.
func (s *server) waitForSpoolSize(megabytes int64) (size int64) {
	s.t.Helper()
	waitUntil(s.t, fmt.Sprint(megabytes, " spooled megabytes"), func() bool {
		_, size = s.measureSpoolFiles()
		return size >= megabytes<<20
	})
	return size
}

func (s *server) expectNoMarker(name string) {
	s.t.Helper()
	_, err := os.Stat(s.path(name))
	expectEqual(s.t, "the script is still running", err != nil, true)
}

func TestSlowClientsDoNotBlockPHP(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(blocksApp, serverOptions{config: "http.write_timeout_secs = 600"}))
		var clients []*client
		for n := range 4 {
			clients = append(clients, s.requestBlocks(80, fmt.Sprint("name=", n)))
			s.waitForMarker(strconv.Itoa(n))
		}
		s.requestBlocks(1, "").expectBlocks(1)
		for _, c := range clients {
			c.expectBlocks(80)
		}
		s.waitForSpoolFiles(0)
	})
}

func TestResponseSpoolsAtMost1GiB(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(blocksApp, serverOptions{config: "http.write_timeout_secs = 600", ini: "max_execution_time=0"}))
	s.requestBlocks(1100, "")
	s.waitForSpoolSize(1024)
	s.waitForReconcileIntervals(1)
	expectEqual(t, "the spool holds only the limit and what the socket took from it", s.waitForSpoolSize(1024) < 1040<<20, true)
	s.expectNoMarker("end")
}

func TestFullSpoolLeavesSpaceAndResumesPHPBeforeItIsEmpty(t *testing.T) {
	t.Parallel()
	s := startServer(t, newSmallTempDirectoryOptions(t))
	c := s.requestBlocks(52, "")
	s.waitForRecord("cannot spool a response")
	expectEqual(t, "the spool leaves half of the file system", s.waitForSpoolSize(31) <= 40<<20, true)
	s.expectNoMarker("end")

	var early bytes.Buffer
	_, err := io.CopyN(&early, c.Conn, 26<<20)
	requireNoError(t, err)
	s.waitForMarker("end")
	c.reader.Reset(io.MultiReader(&early, c.Conn))
	c.expectBlocks(52)
	expectEqual(t, "records", len(s.findRecords("cannot spool a response")), 1)
}

func TestPendingResponseIsNotCorruptedByOtherInput(t *testing.T) {
	t.Parallel()
	s := startServer(t, newSmallTempDirectoryOptions(t))
	other := s.dial()
	other.send(formatRequest("PUT", "/", "", "Expect: 100-continue", "Transfer-Encoding: chunked"))
	other.read("PUT")
	slow := s.requestBlocks(100, "flush")
	s.waitForRecord("cannot spool a response")
	other.send(strings.Repeat("not a chunk\r\n", 1<<20))
	other.expectRejection(400)
	slow.expectBlocks(100)
}

func TestWriteTimeoutAbortsStalledResponse(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(blocksApp, serverOptions{config: "http.write_timeout_secs = 1"}))
		spooled, endless := s.requestBlocks(20, "name=spooled"), s.requestBlocks(1<<20, "name=endless")
		s.waitForMarker("spooled")
		expectEqual(t, "connection_aborted()", s.waitForMarker("endless"), "1")
		s.waitForSpoolFiles(0)
		for _, c := range []*client{spooled, endless} {
			_, err := c.tryRead("GET")
			expectEqual(t, "the end of the response", err, io.ErrUnexpectedEOF)
		}
	})
}

func TestWriteTimeoutDoesNotAbortSteadyDownload(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(blocksApp, serverOptions{config: "http.write_timeout_secs = 3"}))
	c := s.requestBlocks(20, "")
	// The first reads together take longer than the write timeout.
	var early bytes.Buffer
	for range 40 {
		time.Sleep(100 * time.Millisecond)
		_, err := io.CopyN(&early, c.Conn, 128<<10)
		requireNoError(t, err)
	}
	c.reader.Reset(io.MultiReader(&early, c.Conn))
	c.expectBlocks(20)
}

func TestStalledUploadMemoryIsProportionalToBytesSent(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(blocksApp, serverOptions{config: "http.keepalive_timeout_secs = 600"}))
	const uploads = 500
	before := s.getPeakKilobytes()
	for range uploads {
		c := s.dial()
		c.send(formatRequest("PUT", "/", "", "Expect: 100-continue", "Content-Length: 1000000"))
		c.read("PUT")
		c.send("a")
	}
	s.do("PUT", "/", "after them")
	if each := (s.getPeakKilobytes() - before) / uploads; each > 32 {
		t.Errorf("each upload of one byte costs %d kB", each)
	}
}

// getPeakKilobytes returns the peak resident memory of the only worker.
func (s *server) getPeakKilobytes() int {
	s.t.Helper()
	peak := readProcValue(s.t, fmt.Sprintf("/proc/%d/status", s.getStatus().Workers[0].Pid), "VmHWM")
	kilobytes, err := strconv.Atoi(strings.TrimSuffix(peak, " kB"))
	requireNoError(s.t, err)
	return kilobytes
}

func TestTransfersAndTimeoutsProgressWhileOnlyWorkerRunsPHP(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(`if (isset($_GET['hold'])) { write_marker('held'); wait_for_barrier('go'); return; }`+blocksApp,
		serverOptions{config: "http.max_body_size_mb = 32\nhttp.keepalive_timeout_secs = 4"}))
	download := s.requestBlocks(20, "")
	s.waitForMarker("end")
	body := strings.Repeat("a", 20<<20)
	upload, stalled := s.dial(), s.dial()
	for _, c := range []*client{upload, stalled} {
		c.send(formatRequest("PUT", "/", "", "Expect: 100-continue", fmt.Sprint("Content-Length: ", len(body))))
		c.read("PUT")
	}
	s.dial().send(formatRequest("GET", "/?hold", ""))
	s.waitForMarker("held")

	upload.send(body) // far larger than the socket buffers
	download.expectBlocks(20)
	stalled.expectRejection(408)
	download.expectClosed() // the upload is complete by now, and has been queued for longer than the timeout
	s.releaseBarrier("go")
	expectEqual(t, "checksum", upload.read("PUT").body, fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(body))))
}

func TestMemoryDoesNotGrowWithBodySize(t *testing.T) {
	megabytes := 100
	if os.Getenv("RAPIRA_LONG") != "" {
		megabytes = 3 << 10
	}
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(blocksApp, serverOptions{config: "http.max_body_size_mb = 4096\nhttp.root = '.'", ini: "post_max_size=0\nmax_execution_time=0"}))
		c, sum := s.dial(), crc32.NewIEEE()
		c.send(formatRequest("PUT", "/", "", fmt.Sprint("Content-Length: ", megabytes<<20)))
		file, err := os.Create(s.path("large.mp4"))
		requireNoError(t, err)
		defer file.Close()
		for n := range megabytes << 20 / blockSize {
			block := buildNumberedBlock(n)
			c.send(string(block))
			_, err := io.MultiWriter(sum, file).Write(block)
			requireNoError(t, err)
		}
		expectEqual(t, "the upload's checksum", c.read("PUT").body, fmt.Sprintf("%08x", sum.Sum32()))
		s.requestBlocks(megabytes, "").expectBlocks(megabytes)
		c = s.dial()
		c.send(formatRequest("GET", "/large.mp4", ""))
		c.expectBlocks(megabytes)

		peak := s.getPeakKilobytes()
		t.Logf("%d MiB each way, with a peak of %d kB", megabytes, peak)
		expectEqual(t, "the worker stayed under 64 MB", peak < 64e6/1024, true)
	})
}
