package main

import (
	"bytes"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

func openTestQueues(t *testing.T) handoffQueues {
	queues, err := newHandoffQueues()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		unix.Close(queues.requestFD)
		unix.Close(queues.connFD)
	})
	return queues
}

func TestRequestQueueHoldsItsMaximumLength(t *testing.T) {
	queues := openTestQueues(t)
	for _, size := range []int{10, 100_000} {
		request := bytes.Repeat([]byte("r"), size)
		var message handoffMessage
		message.appendConn(handoffHeader{QueuedAt: 7}, request, []byte("output"), unix.Stdin)
		for range maxRequestQueueLength {
			if err := queues.send(queues.requestFD, message); err != nil {
				t.Fatal(err)
			}
		}
		for expected := maxRequestQueueLength; expected > 0; expected-- {
			count := queues.countRequests()
			received, err := receiveHandoff(queues.requestFD, getFDLimit())
			if err != nil || count != expected {
				t.Fatalf("counted %d requests, expected %d: %v", count, expected, err)
			}
			header, gotRequest, output, socketFD, fileFD := received.popConn()
			if unix.Close(socketFD); header.QueuedAt != 7 || !bytes.Equal(gotRequest, request) || string(output) != "output" || fileFD != -1 {
				t.Fatalf("received %+v, %d request bytes, output %q and file %d", header, len(gotRequest), output, fileFD)
			}
		}
	}
}

func TestShutdownListenerKeepsConnsThatDoNotFitInQueue(t *testing.T) {
	queues := openTestQueues(t)
	for unix.Send(queues.requestFD, []byte{payloadInline}, unix.MSG_DONTWAIT) == nil {
	}
	listener, err := bindListener(address{IP: netip.MustParseAddr("127.0.0.1")})
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(listener)
	local, _ := unix.Getsockname(listener)
	for range 200 {
		c, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(toAddrPort(local).Port())})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
	}
	unsent := queues.shutdownListener(listener, noDeadline)
	if len(unsent) != 200 {
		t.Fatalf("kept %d of 200 connections", len(unsent))
	}
	for !queues.isEmpty() {
		receiveHandoff(queues.connFD, getFDLimit())
	}
	if unsent = queues.sendNewConns(unsent, noDeadline); len(unsent) != 0 {
		t.Errorf("%d connections did not fit in the empty queue", len(unsent))
	}
}
