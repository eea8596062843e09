package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const firstInheritedFD = 3 // SD_LISTEN_FDS_START

// listeners are the master's listening sockets. O_NONBLOCK is shared by all duplicates of a descriptor,
// so they are never wrapped in an os.File, whose Fd method would clear that flag.
type listeners struct {
	fds           []int
	boundByMaster bool     // false if inherited through LISTEN_FDS
	addresses     []string // as configured, for each of fds; empty for a socket from LISTEN_FDS
}

// openListeners returns the sockets of LISTEN_FDS if there are any, and otherwise calls bindListeners.
func openListeners(addresses []address, inherited []restartListener) (*listeners, error) {
	if count, _ := strconv.Atoi(os.Getenv("LISTEN_FDS")); count > 0 && os.Getenv("LISTEN_PID") == strconv.Itoa(os.Getpid()) {
		return inheritListeners(count)
	}
	return bindListeners(addresses, inherited)
}

// bindListeners binds the addresses that are not among inherited, and releases the inherited sockets that are not among addresses.
func bindListeners(addresses []address, inherited []restartListener) (*listeners, error) {
	l := &listeners{boundByMaster: true}
	for _, a := range addresses {
		if i := findListener(inherited, a); i >= 0 {
			l.addListener(inherited[i].FD, a.String())
			inherited = slices.Delete(inherited, i, i+1)
			continue
		}
		fd, err := bindListener(a)
		if err != nil {
			l.close()
			return nil, fmt.Errorf("cannot listen on %s: %w", a, err)
		}
		l.addListener(fd, a.String())
	}
	for _, unused := range inherited {
		closeListener(unused.FD, string(unused.Address))
	}
	return l, nil
}

func findListener(inherited []restartListener, a address) (index int) {
	return slices.IndexFunc(inherited, func(l restartListener) bool { return string(l.Address) == a.String() })
}

func (l *listeners) listForRestart() (list []restartListener) {
	for i, fd := range l.fds {
		list = append(list, restartListener{[]byte(l.addresses[i]), fd})
	}
	return list
}

func (l *listeners) addListener(fd int, address string) {
	l.fds, l.addresses = append(l.fds, fd), append(l.addresses, address)
}

func inheritListeners(count int) (*listeners, error) {
	l := &listeners{}
	for fd := firstInheritedFD; fd < firstInheritedFD+count; fd++ {
		socketType, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
		if isListening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); isListening == 0 || socketType != unix.SOCK_STREAM {
			return nil, fmt.Errorf("descriptor %d of LISTEN_FDS is not a listening stream socket", fd)
		}
		unix.CloseOnExec(fd)
		unix.SetNonblock(fd, true)
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
		l.addListener(fd, "")
	}
	return l, nil
}

// bindListener creates the socket with package net, which handles dual-stack addresses and somaxconn,
// and returns a duplicate of its descriptor.
func bindListener(a address) (fd int, err error) {
	network, name := "tcp", a.String()
	if a.Unix != "" {
		network, name = "unix", a.Unix
		if err := removeStaleSocket(name); err != nil {
			return -1, err
		}
	} else if a.IP.Is4() {
		network = "tcp4"
	} else if a.IP.IsValid() {
		network = "tcp6"
	}
	var listenConfig net.ListenConfig
	listenConfig.SetMultipathTCP(false) // the fallback from MPTCP to TCP adds latency to every connection
	// The umask gives a socket file mode 0666. A chmod by path would follow a symlink that replaced the file.
	previousUmask := unix.Umask(0o111)
	listener, err := listenConfig.Listen(context.Background(), network, name)
	unix.Umask(previousUmask)
	if err != nil {
		return -1, errors.Unwrap(err) // the outer error repeats the address
	}
	defer listener.Close()
	if local, ok := listener.(*net.UnixListener); ok {
		local.SetUnlinkOnClose(false)
	}
	raw, err := listener.(syscall.Conn).SyscallConn()
	if err != nil {
		return -1, err
	}
	raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // accepted sockets inherit it
	return fd, err
}

// removeStaleSocket removes path if it is a socket that refuses connections.
func removeStaleSocket(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil
	}
	if info.Mode().Type() != os.ModeSocket {
		return errors.New("the path exists and is not a socket")
	}
	conn, err := net.Dial("unix", path)
	if errors.Is(err, unix.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err == nil {
		conn.Close()
	}
	return nil // bind reports EADDRINUSE
}

func (l *listeners) close() {
	for i, fd := range l.fds {
		closeListener(fd, l.addresses[i])
	}
	l.fds, l.addresses = nil, nil
}

func closeListener(fd int, address string) {
	unix.Close(fd)
	if path, isUnix := strings.CutPrefix(address, "unix:"); isUnix {
		os.Remove(path)
	}
}

// getURLs returns the bound addresses, which differ from the configured ones for port 0.
func (l *listeners) getURLs() []string {
	var urls []string
	for _, fd := range l.fds {
		sa, _ := unix.Getsockname(fd)
		if local, ok := sa.(*unix.SockaddrUnix); ok {
			urls = append(urls, "unix:"+local.Name)
		} else {
			urls = append(urls, "http://"+toAddrPort(sa).String())
		}
	}
	return urls
}

// listConnSources returns the descriptors that are readable while a connection is waiting for a worker.
func (m *master) listConnSources() []int {
	return append([]int{m.handoffQueues.requestFD, m.handoffQueues.connFD}, m.listeners.fds...)
}

func (m *master) hasPendingConns() bool {
	readyCount, _ := unix.Poll(appendPollFDs(nil, m.listConnSources()...), 0)
	return readyCount > 0 || len(m.unsentConns) > 0 || m.supervisor.scoreboard.countWaitingRequests() > 0
}

// countPendingConns returns the number of connections that are not yet accepted, and of requests that wait for PHP.
// It reads the queues in the reverse of the order in which a request passes them, so that none is counted twice.
func (m *master) countPendingConns() int {
	count := m.handoffQueues.countRequests()
	count += m.supervisor.scoreboard.countWaitingRequests()
	if pollFD(m.handoffQueues.connFD, unix.POLLIN, 0) != 0 {
		count++ // the size of its batches is unknown
	}
	for _, fd := range m.listeners.fds {
		count += getAcceptQueueDepth(fd)
	}
	return count
}

// stopListening does not shut down an inherited socket, so that the next master gets its backlog.
func (m *master) stopListening() {
	if m.listeners.boundByMaster {
		for _, fd := range m.listeners.fds {
			unsent := m.handoffQueues.shutdownListener(fd, m.supervisor.now.add(m.cfg.KeepaliveTimeout))
			m.unsentConns = append(m.unsentConns, unsent...)
		}
	}
	m.listeners.close()
}

// getAcceptQueueDepth counts the connections that no worker has accepted yet.
func getAcceptQueueDepth(listener int) int {
	if info, err := unix.GetsockoptTCPInfo(listener, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
		return int(info.Unacked) // on a listening socket, tcpi_unacked is the accept queue's length
	}

	// A Unix socket's queue length is available only through sock_diag(7).
	const sockDiagByFamily, showQueue, queueAttribute, noCookie = 20, 0x10, 4, ^uint64(0)
	var stat unix.Stat_t
	unix.Fstat(listener, &stat)
	request, _ := binary.Append(nil, binary.NativeEndian, struct {
		Header              unix.NlMsghdr
		Family              uint8
		_                   [3]uint8
		States, Inode, Show uint32
		Cookie              uint64
	}{Header: unix.NlMsghdr{Len: 40, Type: sockDiagByFamily, Flags: unix.NLM_F_REQUEST},
		Family: unix.AF_UNIX, Inode: uint32(stat.Ino), Show: showQueue, Cookie: noCookie})
	var reply struct {
		Header       unix.NlMsghdr
		_            [16]byte // unix_diag_msg
		Length, Kind uint16
		Depth        uint32
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	unix.Write(fd, request)
	buffer := make([]byte, 256)
	unix.Read(fd, buffer)
	binary.Decode(buffer, binary.NativeEndian, &reply)
	if reply.Header.Type != sockDiagByFamily || reply.Kind != queueAttribute {
		return 0
	}
	return int(reply.Depth)
}
