package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

// Each child has a channel: a SOCK_SEQPACKET socket pair to the master, which also identifies the child. A message is
// a kind byte followed by text. phpembed.h lists the kinds.
const (
	msgNoIdleWorker          = phpembed.MsgNoIdleWorker
	msgOpcacheRestartPending = phpembed.MsgOpcacheRestartPending
)

const maxFDsPerMessage = 253 // SCM_MAX_FD

// newChannel returns the master's end and the child's.
func newChannel() (parentFD, childFD int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, -1, fmt.Errorf("create a socket pair: %w", err)
	}
	return pair[0], pair[1], nil
}

func sendToMaster(kind byte, text string) {
	message := append([]byte{kind}, text[:min(len(text), phpembed.MaxMessage-1)]...)
	unix.Send(phpembed.ChannelFD, message, unix.MSG_NOSIGNAL)
}

// A workerConfig is the configuration of one generation's workers, which they read from a sealed memfd.
type workerConfig struct {
	Config       *config
	Release      release
	OwnListeners bool
}

// An encodedWorkerConfig repeats the release's paths as byte slices, because JSON corrupts a string that is not UTF-8.
type encodedWorkerConfig struct {
	workerConfig
	Paths [][]byte
}

func (c workerConfig) createMemfd() (int, error) {
	encoded := encodedWorkerConfig{workerConfig: c}
	for _, path := range c.Release.paths() {
		encoded.Paths = append(encoded.Paths, []byte(*path))
	}
	content, err := json.Marshal(encoded)
	if err != nil {
		return -1, fmt.Errorf("encode the configuration: %w", err)
	}
	return createSealedMemfd("config", content, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_WRITE)
}

func readWorkerConfig() (workerConfig, error) {
	file := os.NewFile(phpembed.ConfigFD, "config")
	defer file.Close()
	var c encodedWorkerConfig
	// All workers share the file offset, so the file is read with pread.
	if err := json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(&c); err != nil {
		return workerConfig{}, fmt.Errorf("read the configuration: %w", err)
	}
	for i, path := range c.Release.paths() {
		*path = string(c.Paths[i])
	}
	return c.workerConfig, nil
}

func createSealedMemfd(name string, content []byte, seals int) (int, error) {
	fd, err := unix.MemfdCreate("rapira-"+name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err == nil {
		err = writeAt(fd, content, 0)
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		closeFD(&fd)
		return -1, fmt.Errorf("create the %s: %w", name, err)
	}
	return fd, nil
}

// sendSockets replies to a worker's MsgStarted. The engine never receives these sockets, so it cannot keep a port
// bound.
func sendSockets(channel int, queues handoffQueues, listeners []int) error {
	rights := unix.UnixRights(append([]int{queues.requestFD, queues.connFD}, listeners...)...)
	return unix.Sendmsg(channel, []byte{0}, rights, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func receiveSockets() (handoffQueues, []int, error) {
	_, fds, err := receiveFDs(phpembed.ChannelFD, make([]byte, 1), maxFDsPerMessage, 0)
	if err == nil && len(fds) < 2 {
		err = fmt.Errorf("received %d descriptors, expected at least 2", len(fds))
	}
	if err != nil {
		return handoffQueues{}, nil, fmt.Errorf("receive the sockets from the master: %w", err)
	}
	return handoffQueues{fds[0], fds[1]}, fds[2:], nil
}

// receiveFDs reads one message into data, and returns its length and its descriptors.
func receiveFDs(fd int, data []byte, maxFDs, flags int) (int, []int, error) {
	control := make([]byte, unix.CmsgSpace(4*maxFDs))
	n, controlLength, resultFlags, _, err := unix.Recvmsg(fd, data, control, flags|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return 0, nil, err
	}
	if resultFlags&unix.MSG_CTRUNC != 0 {
		logs.http.Error("the kernel closed received connections because no file descriptor was available; raise RLIMIT_NOFILE")
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlLength])
	if err != nil || len(messages) == 0 {
		return n, nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	return n, fds, err
}
