package tests

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"
)

var forwardedHeaders = []string{"X-Forwarded-For: 192.0.2.66, 192.0.2.1, 10.0.0.2", "X-Forwarded-Proto: https"}

func TestOnlyTrustedProxySetsClientAddressAndScheme(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		for _, config := range []string{"", `http.trusted_proxies = ["10.0.0.0/8", "127.0.0.2", "unix"]`} {
			s := startEchoServer(t, m, config)
			expectVariables(t, s.get("/", forwardedHeaders...), "REMOTE_ADDR=127.0.0.1", "HTTPS", "REQUEST_SCHEME=http", "SERVER_PORT="+parsePort(s.address))
		}
		s := startEchoServer(t, m, `http.trusted_proxies = ["10.0.0.0/8", "127.0.0.1"]`)
		c := s.dial() // a proxy multiplexes the requests of many clients over one connection
		expectVariables(t, c.get("/", forwardedHeaders...), "REMOTE_ADDR=192.0.2.1", "HTTPS=on", "REQUEST_SCHEME=https", "SERVER_PORT=443")
		expectVariables(t, c.get("/", "X-Forwarded-Proto: http"), "REMOTE_ADDR=127.0.0.1", "HTTPS", "REQUEST_SCHEME=http", "SERVER_PORT=80")
		expectVariables(t, c.get("/", "X_Forwarded_For: 192.0.2.66"), "REMOTE_ADDR=127.0.0.1", "SERVER_PORT="+parsePort(s.address))
	})
}

func TestClientBehindNginxCannotSpoofAddress(t *testing.T) {
	t.Parallel()
	s := startEchoServer(t, worker, "http.listen = 'unix:http.sock'\nhttp.trusted_proxies = ['unix']")
	proxy := startNginx(t, `server {
		listen $LISTEN;
		location / {
			proxy_pass http://`+s.address+`;
			proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
			proxy_set_header X-Forwarded-Proto https;
		}
	}`)
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 9)}}
	conn, err := dialer.Dial("tcp", proxy.address)
	requireNoError(t, err)
	defer conn.Close()
	c := &client{t, conn, bufio.NewReader(conn)}
	expectVariables(t, c.get("/", "X-Forwarded-For: 192.0.2.66", "X-Forwarded-Proto: http"), "REMOTE_ADDR=127.0.0.9", "HTTPS=on")
}

func TestConfiguredServerVariablesAddAndOverride(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		expectVariables(t, startEchoServer(t, m, "").get("/"), "SERVER_NAME=localhost")
		s := startEchoServer(t, m, `
			http.server_name = "example.com"
			http.server_port = 8443
			http.trusted_proxies = ["127.0.0.0/8"]
			http.server_vars = { APP_ENV = "prod", EMPTY = "", REMOTE_ADDR = "192.0.2.7", HTTP_X_ROLE = "guest", SERVER_SOFTWARE = "Apache" }`)
		expectVariables(t, s.get("/", append(forwardedHeaders, "X-Role: admin")...), "SERVER_NAME=example.com", "SERVER_PORT=8443",
			"APP_ENV=prod", "EMPTY=", "REMOTE_ADDR=192.0.2.7", "HTTP_X_ROLE=guest", "SERVER_SOFTWARE=Apache")
	})
}

func TestAccessLogHasOneLinePerResponse(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(`http_response_code(201); echo 'a'; flush(); echo 'bc';`, serverOptions{
		config: "http.root = '.'\nhttp.trusted_proxies = ['127.0.0.1']\nlog.format = 'json'",
		files:  map[string]string{".env": "", "a.txt": "hello"},
		env:    []string{"RAPIRA_LOG=access=debug"},
	}))
	c := s.dial()
	c.do("POST", `/a?b="c"`, "body", "X-Forwarded-For: 192.0.2.1")
	c.get("/a.txt")
	c.do("HEAD", "/.env", "")
	c.get("/bad", "Host: twice")
	s.waitForLog("\n", 4)
	var lines []string
	for line := range strings.Lines(s.log()) {
		var r struct {
			Level, Target, Client, Method, URI string
			Status, Bytes                      int
			MS                                 float64
		}
		requireNoError(t, json.Unmarshal([]byte(line), &r))
		expectEqual(t, "a plausible time in "+line, r.MS >= 0 && r.MS < float64(waitTimeout.Milliseconds()), true)
		lines = append(lines, fmt.Sprintln(r.Level, r.Target, r.Client, r.Method, r.URI, r.Status, r.Bytes))
	}
	expectEqual(t, "the log", strings.Join(lines, ""), `DEBUG access 192.0.2.1 POST /a?b="c" 201 3
DEBUG access 127.0.0.1 GET /a.txt 200 5
DEBUG access 127.0.0.1 HEAD /.env 404 0
DEBUG access 127.0.0.1 GET /bad 400 16
`)
}
