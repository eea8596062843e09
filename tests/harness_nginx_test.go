package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// startNginx runs nginx with httpBlock as the content of its http block. $LISTEN expands to a free address.
// The returned server supports only address, log and the request methods.
func startNginx(t testing.TB, httpBlock string) *server {
	t.Helper()
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	requireNoError(t, err)
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	requireNoError(t, err)
	defer socket.Close()

	address := listener.Addr().String()
	dir := createTempDirectory(t, map[string]string{"nginx.conf": `
		daemon off;
		user root; # the test owns its sockets and directories; a non-root nginx only warns
		pid nginx.pid;
		events { worker_connections 1000; }
		http {
			access_log off;
			client_body_temp_path tmp;
			fastcgi_temp_path tmp;
			proxy_temp_path tmp;
			scgi_temp_path tmp;
			uwsgi_temp_path tmp;
			` + strings.ReplaceAll(httpBlock, "$LISTEN", address) + `
		}`})
	cmd := exec.Command(findDaemon(t, "nginx"), "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	// nginx inherits the socket as in a binary upgrade, so no other test can bind the port first.
	cmd.Env, cmd.ExtraFiles = []string{"NGINX=3;"}, []*os.File{socket}
	return startDaemon(t, cmd, dir, address, "nginx.pid")
}

// startFPM runs php-fpm with ini as its php.ini. The address has the fastcgi_pass form unix:PATH.
func startFPM(t testing.TB, ini string) *server {
	t.Helper()
	dir := createTempDirectory(t, map[string]string{"php.ini": ini, "fpm.conf": fmt.Sprintf(`
		[global]
		error_log = fpm.log
		[app]
		user = %d
		group = %d
		listen = fpm.sock
		pm = static
		pm.max_children = 2`, os.Getuid(), os.Getgid())})
	cmd := exec.Command(findDaemon(t, "php-fpm*"), "--nodaemonize", "--force-stderr", "--allow-to-run-as-root",
		"--prefix", dir, "--fpm-config", filepath.Join(dir, "fpm.conf"), "-c", dir)
	cmd.Env = []string{"TMPDIR=" + filepath.Join(dir, "tmp")}
	return startDaemon(t, cmd, dir, "unix:"+filepath.Join(dir, "fpm.sock"), "fpm.sock")
}

// findDaemon searches PATH and /usr/sbin, which only root has in PATH.
func findDaemon(t testing.TB, pattern string) string {
	t.Helper()
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), "/usr/sbin") {
		if found, _ := filepath.Glob(filepath.Join(dir, pattern)); len(found) > 0 {
			return found[len(found)-1]
		}
	}
	t.Fatalf("%s is not installed; make test installs it", pattern)
	return ""
}

// startDaemon starts cmd, and waits until it has created readyFile.
func startDaemon(t testing.TB, cmd *exec.Cmd, dir, address, readyFile string) *server {
	t.Helper()
	s := &server{t: t, dir: dir, cmd: cmd, address: address, exited: make(chan struct{})}
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = dir, &s.stderr, &syscall.SysProcAttr{Setpgid: true}
	requireNoError(t, cmd.Start())
	go func() {
		cmd.Wait()
		close(s.exited)
	}()
	t.Cleanup(s.cleanUp)
	waitUntil(t, cmd.Path+" to start", func() bool {
		select {
		case <-s.exited:
			t.Fatalf("%s exited with %s", cmd.Path, cmd.ProcessState)
		default:
		}
		_, err := os.Stat(s.path(readyFile))
		return err == nil
	})
	return s
}
