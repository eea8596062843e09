package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"
)

// A client is one connection that validates each response. Unlike http.Client, it never retries a request.
type client struct {
	address string
	conn    net.Conn
	reader  *bufio.Reader
	body    bytes.Buffer

	nextSendOffset time.Duration // from the start of the round; used by runFixedRateClients
}

func (s *server) newClient() *client { return &client{address: s.Listen} }

func (s *server) newClients(count int) []*client {
	clients := make([]*client, count)
	for i := range clients {
		clients[i] = s.newClient()
	}
	return clients
}

func (c *client) connect() (err error) {
	if path, isUnix := strings.CutPrefix(c.address, "unix:"); isUnix {
		c.conn, err = net.Dial("unix", path)
	} else {
		c.conn, err = net.Dial("tcp", c.address)
	}
	c.reader = bufio.NewReader(c.conn)
	return err
}

func (c *client) close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// send writes encoded, which must equal r.encode(), so that a loop can encode r only once.
func (c *client) send(r request, encoded []byte) (*http.Response, error) {
	if c.conn == nil {
		if err := c.connect(); err != nil {
			return nil, err
		}
	}
	c.conn.SetDeadline(time.Now().Add(operationTimeout))
	if _, err := c.conn.Write(encoded); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return nil, err
	}
	c.body.Reset()
	if _, err := c.body.ReadFrom(response.Body); err != nil {
		return nil, err
	}
	if response.Close {
		c.close()
	}
	return response, r.validateResponse(response, c.body.Bytes())
}

func (s *server) sendOnce(r request) (*http.Response, error) {
	c := s.newClient()
	defer c.close()
	return c.send(r, r.encode())
}

// openConnections returns count clients that have each completed r once, which proves that the server has accepted them.
func (s *server) openConnections(count int, r request) ([]*client, error) {
	clients, encoded := s.newClients(count), r.encode()
	for i, c := range clients {
		if _, err := c.send(r, encoded); err != nil {
			for _, opened := range clients {
				opened.close()
			}
			return nil, fmt.Errorf("connection %d of %d: %w", i+1, count, err)
		}
	}
	return clients, nil
}
