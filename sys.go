package main

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These wrappers use raw file descriptors, because an os.File would register each with the runtime's poller.

// PHP's stream_select fails on file descriptors of fdSetSize and above, so the range from reservedFDStart is reserved for PHP.
const reservedFDStart, fdSetSize = 256, 1024

// dupAboveSelectLimit moves fd out of the reserved range if RLIMIT_NOFILE allows, and returns the resulting descriptor.
func dupAboveSelectLimit(fd int) int {
	if fd < reservedFDStart || fd >= fdSetSize {
		return fd
	}
	high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, fdSetSize)
	if err != nil {
		return fd
	}
	unix.Close(fd)
	return high
}

func closeFD(fd *int) {
	if *fd >= 0 {
		unix.Close(*fd)
		*fd = -1
	}
}

// getFDLimit returns the soft RLIMIT_NOFILE, which the runtime raises to the hard limit at startup.
func getFDLimit() int {
	var limit unix.Rlimit
	unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<30))
}

// openTempFile opens an unnamed file (O_TMPFILE), so a crash leaves no file behind. On error it returns -1.
func openTempFile() (int, error) {
	fd, err := unix.Open(os.TempDir(), unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err == unix.EOPNOTSUPP { // NFS, gVisor
		path := os.TempDir() + "/rapira-" + strconv.FormatUint(rand.Uint64(), 36)
		if fd, err = unix.Open(path, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC, 0o600); err == nil {
			unix.Unlink(path)
		}
	}
	return dupAboveSelectLimit(fd), err
}

// checkTempDirectory returns an error unless this process can spool to TMPDIR.
func checkTempDirectory() error {
	fd, err := openTempFile()
	if err != nil {
		return fmt.Errorf("uid %d cannot create a file in TMPDIR (%s), where large bodies are spooled: %w", os.Geteuid(), os.TempDir(), err)
	}
	return unix.Close(fd)
}

func writeAt(fd int, p []byte, offset int64) error {
	for len(p) > 0 {
		n, err := unix.Pwrite(fd, p, offset)
		if err != nil {
			return err
		}
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

// pollFD waits up to timeout milliseconds for events on fd, and returns revents.
func pollFD(fd int, events int16, timeout int) int16 {
	fds := [1]unix.PollFd{{Fd: int32(fd), Events: events}}
	unix.Poll(fds[:], timeout)
	return fds[0].Revents
}

func accept(listener int) (int, error) {
	fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// recvNonblocking and sendNonblocking never block, so they use RawSyscall and bypass the scheduler.
// recvfrom and sendto are faster than read and write, which go through the VFS layer.
func recvNonblocking(fd int, p []byte, flags int) (int, error) {
	return callSocketRaw(unix.SYS_RECVFROM, fd, p, flags)
}

func sendNonblocking(fd int, p []byte, flags int) (int, error) {
	return callSocketRaw(unix.SYS_SENDTO, fd, p, flags|unix.MSG_NOSIGNAL)
}

func callSocketRaw(call uintptr, fd int, p []byte, flags int) (int, error) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(flags), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// toAddrPort returns the zero value for a Unix socket.
func toAddrPort(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

// appendPollFDs appends a POLLIN element for each of fds. poll(2) ignores a descriptor of -1.
func appendPollFDs(polled []unix.PollFd, fds ...int) []unix.PollFd {
	for _, fd := range fds {
		polled = append(polled, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	return polled
}
