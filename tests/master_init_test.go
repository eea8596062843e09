package tests

// These tests cover the master's interface to service managers and container runtimes.

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestReadyFDGetsOneNewlineAfterBootAndIsClosed(t *testing.T) {
	t.Parallel()
	s := launchServer(t, worker.newAppOptionsWithBoot(`write_marker('booting'); wait_for_barrier('boot');`, ``, serverOptions{}))
	s.waitForMarker("booting")
	s.ready.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	early, _ := io.ReadAll(s.ready)
	expectEqual(t, "written during the boot", string(early), "")
	s.releaseBarrier("boot")
	s.ready.SetReadDeadline(time.Now().Add(waitTimeout))
	all, err := io.ReadAll(s.ready)
	requireNoError(t, err)
	expectEqual(t, "total bytes written", string(all), "\n")
}

func TestReadyFDMustBeOpen(t *testing.T) {
	t.Parallel()
	s := launchServer(t, classic.newAppOptions(``, serverOptions{args: []string{"--ready-fd", "4"}}))
	expectEqual(t, "exit status", s.wait(), 64)
	expectContains(t, "stderr", s.log(), "--ready-fd 4")
}

func TestNotifySocketReceivesEachStateChange(t *testing.T) {
	t.Parallel()
	for _, abstract := range []string{"", "@"} {
		name := abstract + createTempDirectory(t, nil) + "/notify"
		socket, err := net.ListenPacket("unixgram", name)
		requireNoError(t, err)
		defer socket.Close()
		expectNotification := func(pattern string) {
			t.Helper()
			message := make([]byte, 256)
			socket.SetDeadline(time.Now().Add(waitTimeout))
			n, _, err := socket.ReadFrom(message)
			requireNoError(t, err)
			expectLineMatches(t, "the message", string(message[:n]), pattern)
		}
		s := startServer(t, worker.newAppOptions(`echo json_encode(getenv('NOTIFY_SOCKET'));`, serverOptions{env: []string{"NOTIFY_SOCKET=" + name}}))
		expectNotification("READY=1")
		expectEqual(t, "NOTIFY_SOCKET in PHP", s.get("/").body, "false")
		for _, script := range []string{worker.buildScript(``, ``), `<?php this is not PHP`} { // a failed reload must also send READY=1
			writeFile(t, s.path("app.php"), script)
			s.signal(syscall.SIGHUP)
			expectNotification(`RELOADING=1\nMONOTONIC_USEC=\d+`)
			expectNotification("READY=1")
		}
		s.signal(syscall.SIGTERM)
		expectNotification("STOPPING=1")
	}
}

// withSocketActivation passes socket as systemd does: on descriptor 3, with LISTEN_PID set.
func withSocketActivation(socket *os.File) serverOptions {
	return classic.newAppOptions(`echo json_encode([getenv('LISTEN_FDS'), getenv('LISTEN_PID')]);`, serverOptions{
		prefix: []string{"sh", "-c", `LISTEN_FDS=1 LISTEN_PID=$$ exec "$@"`, "sh"},
		config: `http.listen = "unix:unused.sock"`, args: []string{"--ready-fd", "4"},
		configureCmd: func(cmd *exec.Cmd) { cmd.ExtraFiles = append([]*os.File{socket}, cmd.ExtraFiles...) },
	})
}

func TestInheritedSocketReplacesListenAndOutlivesMaster(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	requireNoError(t, err)
	defer listener.Close()
	socket, err := listener.File()
	requireNoError(t, err)
	defer socket.Close()

	for _, end := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGTERM} {
		early, err := tryDial(t, listener.Addr().String()) // while no master is running
		requireNoError(t, err)
		defer early.Close()
		early.send(formatRequest("GET", "/", "", "Connection: close"))

		s := startServer(t, withSocketActivation(socket))
		expectEqual(t, "the variables in PHP", early.read("GET").body, "[false,false]")
		st := s.getStatus()
		expectEqual(t, "listeners", strings.Join(st.Listen, " "), "http://"+listener.Addr().String())
		s.signal(end)
		s.wait()
		waitForProcessExit(t, fmt.Sprint(st.Workers[0].Pid))
	}
}

func TestInheritedDescriptorMustBeListener(t *testing.T) {
	t.Parallel()
	file, err := os.Open(os.DevNull)
	requireNoError(t, err)
	defer file.Close()
	s := launchServer(t, withSocketActivation(file))
	expectEqual(t, "exit status", s.wait(), 1)
	expectContains(t, "stderr", s.log(), "descriptor 3 of LISTEN_FDS")
}

func TestListenFDsForAnotherProcessAreIgnored(t *testing.T) {
	t.Parallel()
	s := startServer(t, classic.newAppOptions(`echo 'own socket';`, serverOptions{env: []string{"LISTEN_FDS=1", "LISTEN_PID=1"}}))
	expectEqual(t, "body", s.get("/").body, "own socket")
}

// getPID1Prefix returns the command prefix that starts a program in a new PID namespace.
func getPID1Prefix(t *testing.T) []string {
	prefix := []string{"unshare", "--pid", "--fork", "--mount-proc"}
	if os.Getuid() != 0 {
		prefix = append(prefix, "--map-current-user")
	}
	if out, err := exec.Command(prefix[0], append(prefix[1:], "true")...).CombinedOutput(); err != nil {
		t.Skipf("this user may not make a PID namespace: %s", out)
	}
	return prefix
}

// A zombie keeps its /proc directory, so orphanScript returns only after PID 1 has reaped the orphan.
const orphanScript = `
	$orphan = exec('sleep 0.05 >/dev/null & echo $!');
	exec('exit 7', $lines, $status);
	while (@file_get_contents("/proc/$orphan/stat")) {
		usleep(2000);
	}
	echo 'parent ', posix_getppid(), ", status $status";`

func TestMasterAsPID1ReapsOrphansButNotPHPChildren(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(orphanScript, serverOptions{prefix: getPID1Prefix(t)}))
		for range 5 {
			expectEqual(t, "body", s.get("/").body, "parent 1, status 7")
		}
		expectEqual(t, "crashes", s.getStatus().Crashes, 0)

		// The kernel discards a signal to PID 1 unless it has a handler.
		child, err := os.ReadFile(filepath.Join("/proc", fmt.Sprint(s.pid()), "task", fmt.Sprint(s.pid()), "children"))
		requireNoError(t, err)
		var master int
		_, err = fmt.Sscan(string(child), &master)
		requireNoError(t, err)
		requireNoError(t, syscall.Kill(master, syscall.SIGTERM))
		expectEqual(t, "exit status", s.wait(), 0)
	})
}

func TestRunAsPID1ReapsOrphans(t *testing.T) {
	t.Parallel()
	s := launchRun(t, orphanScript, serverOptions{prefix: getPID1Prefix(t)})
	expectEqual(t, "exit status", s.wait(), 0)
	expectEqual(t, "stdout", s.stdout.String(), "parent 1, status 7")
}
