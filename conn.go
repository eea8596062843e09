package main

import (
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"
)

// A connState says what a connection is waiting for.
//
//	connIdle → connReading → connReady (⇄ connWaiting) → connRunning → connWriting → connIdle or connReading
//	                └─────────────┴─ rejected, or a static file ────────────┘   └→ connLingering → connClosed
//
// Any state may change to connClosed. In every state but connRunning, the connection can be handed off to another worker.
type connState uint8

const (
	connIdle      connState = iota // no byte of the next request has been read
	connReading                    // part of a request has been read
	connReady                      // the request is complete
	connWaiting                    // the request is routed to PHP, which is busy
	connRunning                    // PHP is generating the response
	connWriting                    // the response is complete, and part of it is unsent
	connLingering                  // the last response is sent; input is discarded until the client closes
	connClosed
)

// A conn is a client connection. The connTable that holds it owns all its descriptors, and worker.mu guards it.
type conn struct {
	fd                 int
	state              connState
	epollEvents        uint32 // 0 if fd is not registered
	queued             bool   // it is in connTable.readyQueue
	isCompacted        bool   // compactRequest has replaced req
	closeAfterResponse bool
	resetsOnClose      bool // see setResetOnClose
	corkUnsupported    bool // a Unix socket, which ignores MSG_MORE
	deadline           monotonicTime
	lingerDeadline     monotonicTime // ends connLingering even if the client keeps sending
	queuedAt           monotonicTime // when the request joined a queue; it orders waiting requests across the pool
	dispatchedAt       monotonicTime // when the complete request was routed
	req                *request      // nil in connIdle
	bodyFD             int           // a temporary file that holds a large request body, or -1
	output             outputBuffer
	addresses          *connAddresses // nil until getAddresses is called
}

// setResetOnClose makes close(2) send a reset. It is enabled during a response that only the end of the connection
// delimits, where a FIN would mark a truncated body as complete. Unix sockets have no equivalent.
func (c *conn) setResetOnClose(enable bool) {
	var linger unix.Linger
	if c.resetsOnClose = enable; enable {
		linger.Onoff = 1
	}
	unix.SetsockoptLinger(c.fd, unix.SOL_SOCKET, unix.SO_LINGER, &linger)
}

// getAddresses returns the addresses of both ends of c, and caches them.
func (c *conn) getAddresses(cfg *config) *connAddresses {
	if c.addresses != nil {
		return c.addresses
	}
	local, _ := unix.Getsockname(c.fd)
	if server := toAddrPort(local); server.IsValid() {
		remote, _ := unix.Getpeername(c.fd)
		client := toAddrPort(remote)
		if !client.IsValid() { // the client has already reset the connection
			client = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
		}
		c.addresses = &connAddresses{
			remoteAddr: client.Addr().String(), remotePort: strconv.Itoa(int(client.Port())),
			serverAddr: server.Addr().String(), serverPort: strconv.Itoa(int(server.Port())),
			trusted: cfg.isTrustedProxy(client.Addr()),
		}
	} else {
		// Applications parse REMOTE_ADDR, so the peer of a Unix socket is given an IP address.
		c.addresses = &connAddresses{"127.0.0.1", "0", "127.0.0.1", "80", cfg.TrustUnix}
	}
	return c.addresses
}
