package tests

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
	"time"
)

// serveTLS serves on loopback with a certificate for name from a new CA. It returns the port and the CA certificate.
func serveTLS(t *testing.T, name string) (port int, authorityPEM string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	requireNoError(t, err)
	expiry := time.Now().Add(time.Hour)
	authority := &x509.Certificate{Subject: pkix.Name{CommonName: "authority"}, NotAfter: expiry, IsCA: true, BasicConstraintsValid: true}
	root, err := x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key)
	requireNoError(t, err)
	leaf, err := x509.CreateCertificate(rand.Reader,
		&x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: expiry}, authority, key.Public(), key)
	requireNoError(t, err)

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "trusted") }))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{leaf}, PrivateKey: key}}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root}))
}

// serveDNS resolves every name to 127.0.0.1. resolv.conf takes no port, so it returns a dedicated loopback address.
func serveDNS(t *testing.T) string {
	address := fmt.Sprintf("127.53.%d.%d", os.Getpid()>>8&255, os.Getpid()&255)
	socket, err := net.ListenPacket("udp", address+":53")
	requireNoError(t, err)
	t.Cleanup(func() { socket.Close() })
	go func() {
		for {
			message := make([]byte, 512)
			n, peer, err := socket.ReadFrom(message)
			if err != nil {
				return
			}
			message = message[:n]
			message[2], message[3] = 0x81, 0x80 // flags: response, no error
			if typeA := []byte{0, 1, 0, 1}; bytes.HasSuffix(message, typeA) {
				message[7] = 1
				message = append(message, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1)
			}
			socket.WriteTo(message, peer)
		}
	}()
	return address
}

// startInEmptyRoot serves from a chroot with only program, options.files, /proc and /dev, and an empty environment.
func startInEmptyRoot(t *testing.T, program string, options serverOptions) *server {
	const enter = `rm -r tmp php.ini && cp "$0" rapira && mkdir proc dev &&
		mount --rbind /proc proc && mount --rbind /dev dev && shift && exec env -i "$(command -v chroot)" . /rapira "$@"`
	options.prefix = []string{"unshare", "--mount", "sh", "-c", enter, program}
	return startServer(t, options)
}

func TestStaticBinaryRunsInEmptyChroot(t *testing.T) {
	clone := cloneProject(t, "rapira")
	if os.Getuid() != 0 {
		t.Skip("chroot and supervisor.user need root")
	}
	mustRunCommand(t, clone, "make", "static")
	program := clone + "/rapira-static"

	hello, err := os.ReadFile(clone + "/examples/hello/worker.php")
	requireNoError(t, err)
	bare := startInEmptyRoot(t, program, serverOptions{files: map[string]string{"worker.php": string(hello)}, args: []string{"worker.php"}})
	expectContains(t, "the example, with no /etc", bare.get("/").body, "Hello from worker")

	port, authority := serveTLS(t, "secure.test")
	fetch := func(name string) string { return fmt.Sprintf("'https://%s:%d/'", name, port) }
	probes := []struct{ what, code, expected string }{
		{"user", `posix_getpwuid(posix_geteuid())['name'].' '.posix_getegid().' '.implode(',', posix_getgroups())`, "app 2001 2001,2002"},
		{"php.ini", `ini_get('memory_limit').' '.ini_get('precision')`, "77M 9"},
		{"hosts file", `gethostbyname('listed.test')`, "127.0.0.9"},
		{"DNS", `gethostbyname('asked.test')`, "127.0.0.1"},
		{"TLS in streams", `file_get_contents(` + fetch("secure.test") + `)`, "trusted"},
		{"TLS in curl", `curl_exec(curl_init(` + fetch("secure.test") + `)) ? '' : 'failed'`, "trusted"},
		{"a wrong name in streams", `json_encode(@file_get_contents(` + fetch("other.test") + `))`, "false"},
		{"a wrong name in curl", `curl_exec($curl = curl_init(` + fetch("other.test") + `)) ?: curl_errno($curl)`, "60"},
		{"iconv", `bin2hex(iconv('UTF-8', 'KOI8-R', 'да').iconv('UTF-8', 'SHIFT_JIS', '日')).iconv('UTF-8', 'ASCII//TRANSLIT', '€')`, "c4c193faEUR"},
		{"time zones", `(new DateTime('2024-07-01 12:00 UTC'))->setTimezone(new DateTimeZone('Europe/Berlin'))->format('H:i T')`, "14:00 CEST"},
		{"OPcache", `json_encode(opcache_is_script_cached(__FILE__))`, "true"},
		{"SQLite", `(new PDO('sqlite::memory:'))->query('SELECT 6 * 7')->fetchColumn()`, "42"},
		{"fileinfo", `(new finfo(FILEINFO_MIME_TYPE))->buffer("%PDF-1.4\n")`, "application/pdf"},
		{"missing extensions", `implode(' ', array_filter(explode(' ', 'ctype curl dom fileinfo filter iconv libxml mbstring mysqli openssl pcntl ` +
			`pdo_mysql pdo_sqlite phar posix session simplexml sodium tokenizer xml xmlreader xmlwriter zlib'), fn ($e) => !extension_loaded($e)))`, ""},
	}
	body := ""
	for i, probe := range probes {
		body += fmt.Sprintf("if ($_GET['probe'] === '%d') { echo %s; }\n", i, probe.code)
	}
	s := startInEmptyRoot(t, program, worker.newAppOptions(body, serverOptions{config: `supervisor.user = "app"`, files: map[string]string{
		"etc/passwd":                        "app:x:2001:2001::/:/bin/false\n",
		"etc/group":                         "app:x:2001:\nuploads:x:2002:app\n",
		"etc/hosts":                         "127.0.0.9 listed.test\n",
		"etc/resolv.conf":                   "nameserver " + serveDNS(t) + "\n",
		"etc/ssl/certs/ca-certificates.crt": authority,
		"etc/rapira/php.ini":                "memory_limit=77M",
		"etc/rapira/conf.d/more.ini":        "precision=9",
	}}))
	for i, probe := range probes {
		r := s.get(fmt.Sprint("/?probe=", i))
		expectEqual(t, probe.what, fmt.Sprint(r.StatusCode, " ", r.body), "200 "+probe.expected)
	}
	expectEqual(t, "reload", runCommand(t, exec.Command(program, "reload", "--config", s.path("rapira.toml"))), result{})
}
