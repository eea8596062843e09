package tests

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rejectTmpfileFlag makes openat with O_TMPFILE fail with EOPNOTSUPP, as on NFS, in the processes that the calling
// goroutine starts. The goroutine's thread has the seccomp filter, and ends with the goroutine.
func rejectTmpfileFlag(t *testing.T) {
	runtime.LockOSThread()
	const numberOffset, flagsOffset = 0, 32 // in struct seccomp_data, on a little-endian machine
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: numberOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_OPENAT, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: unix.O_TMPFILE &^ unix.O_DIRECTORY, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EOPNOTSUPP)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	requireNoError(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Fatalf("prctl(PR_SET_SECCOMP): %v", errno)
	}
	_, err := unix.Open(t.TempDir(), unix.O_TMPFILE|unix.O_RDWR, 0o600)
	expectEqual(t, "the error of O_TMPFILE", err, error(unix.EOPNOTSUPP))
}

func TestLargeBodyIsSpooledWithoutTmpfileSupport(t *testing.T) {
	t.Parallel()
	rejectTmpfileFlag(t)
	s := startServer(t, classic.newAppOptions(`echo file_get_contents('php://input');`, serverOptions{config: "pool.processes = 1"}))
	body := buildNumberedText(70_000)
	r := s.do("POST", "/", body)
	expectEqual(t, "the status", r.StatusCode, 200)
	expectEqual(t, "the body is echoed", r.body == body, true)
	waitUntil(t, "an empty TMPDIR", func() bool {
		entries, err := os.ReadDir(s.path("tmp"))
		return err == nil && len(entries) == 0
	})
}

func TestCheckFailsIfPHPUserCannotWriteTmpdir(t *testing.T) {
	t.Parallel()
	config := withNonRootUser(serverOptions{config: "pool.entrypoint = 'index.php'\npool.classic = true"}).config
	directory := createTempDirectory(t, map[string]string{"index.php": "", "rapira.toml": config})
	requireNoError(t, os.Mkdir(directory+"/read-only", 0o555)) // root could write it
	for name, expectedError := range map[string]string{"tmp": "", "read-only": "permission denied", "missing": "no such file or directory"} {
		cmd := exec.Command(binary, "check", "--config", "rapira.toml")
		cmd.Dir, cmd.Env = directory, append(os.Environ(), "TMPDIR="+directory+"/"+name)
		out := runCommand(t, cmd)
		expectEqual(t, "success with "+name, out.exitCode == 0, expectedError == "")
		expectEqual(t, "stderr names TMPDIR", strings.Contains(out.stderr, "TMPDIR"), expectedError != "")
		expectContains(t, "stderr", out.stderr, expectedError)
	}
}
