package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"text/template"
	"time"
)

// operationTimeout limits each request, and each wait for a server to start, warm up or stop.
const operationTimeout = 30 * time.Second

var configs = template.Must(template.ParseFS(embedded, "config/*"))

// settings are the parameters of the templates in config/.
type settings struct {
	Dir, Listen, User string
	Root, Entrypoint  string
	Pool              string
	Workers           int
	Classic           bool
	AccessLog         bool
	RuleCount         int
	Preload, JIT      bool
	FPM               bool // php-fpm runs PHP
}

// A server is a running program, with its own directory for configuration files, sockets and logs.
type server struct {
	settings
	env        *environment
	program    program
	php        phpInstallation
	site       site
	leaders    []*exec.Cmd // process group leaders; the last one runs PHP
	launchedAt time.Time
}

// withServer calls measure with a new server, so that no round inherits the heap or the caches of another.
func (t trial) withServer(measure func(*server) (sample, error)) (sample, error) {
	s := &server{env: t.env, program: t.program}
	defer s.stop()
	if err := s.configure(t); err != nil {
		return sample{}, err
	}
	var measured sample
	err := s.start()
	if err == nil {
		measured, err = measure(s)
	}
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, s.readLogTail())
	}
	return measured, err
}

func (s *server) configure(t trial) error {
	site, err := s.env.getSite(t.site)
	if err != nil {
		return err
	}
	s.site, s.php = site, t.getPHP()
	s.settings = settings{
		Root: site.root, Entrypoint: site.classicScript, Pool: t.pool, Workers: t.workers, Classic: t.mode == classic,
		RuleCount: t.ruleCount,
		AccessLog: t.accessLog || s.program == nginxDebian, Preload: t.tuning == preload, JIT: t.tuning == jit, FPM: s.program == nginxFPM,
	}
	if s.Dir, err = os.MkdirTemp(s.env.dir, "server."); err != nil {
		return err
	}
	if s.Preload && s.FPM {
		classFiles, err := t.recordClassFiles()
		if err = cmp.Or(err, os.WriteFile(s.Dir+"/class-files", classFiles, 0o644)); err != nil {
			return err
		}
	}
	switch {
	case s.program == nginxBare:
		s.Entrypoint = ""
	case s.program.isRapira() && t.mode == worker:
		s.Entrypoint = site.workerScript
	case s.program.isRapira() && site.rootIsEntry:
		s.Entrypoint, s.Root = site.root, ""
	}
	if os.Geteuid() == 0 {
		s.User = "www-data"
	}
	if t.unixSocket {
		s.Listen = "unix:" + s.Dir + "/http.sock"
	} else if s.Listen, err = findFreeAddress(); err != nil {
		return err
	}
	return s.writeConfigs()
}

func findFreeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func (s *server) writeConfigs() error {
	err := errors.Join(os.Chmod(s.Dir, 0o755), os.Mkdir(s.Dir+"/temp", 0o755), os.Chmod(s.Dir+"/temp", 0o777))
	for _, config := range configs.Templates() {
		var text strings.Builder
		err = cmp.Or(err, config.Execute(&text, s.settings), os.WriteFile(s.Dir+"/"+config.Name(), []byte(text.String()), 0o644))
	}
	return err
}

// start returns when the server can accept a request. It sends no request.
func (s *server) start() error {
	s.launchedAt = time.Now()
	if s.program.isRapira() {
		return s.startRapira()
	}
	if err := s.launch(nil, "/usr/sbin/nginx", "-e", "stderr", "-p", s.Dir, "-c", "nginx.conf"); err != nil {
		return err
	}
	if s.FPM {
		if err := s.launch(nil, s.php.executable, "--nodaemonize", "--fpm-config", s.Dir+"/fpm.conf"); err != nil {
			return err
		}
		if err := s.waitForText("fpm.log", "ready to handle connections"); err != nil {
			return err
		}
	}
	return s.waitForText("nginx.pid", "\n") // nginx writes this file after listen()
}

func (s *server) startRapira() error {
	readyReader, readyWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer readyReader.Close()
	err = s.launch([]*os.File{readyWriter}, s.php.executable, "serve", "--config", s.Dir+"/rapira.toml", "--ready-fd", "3")
	readyWriter.Close()
	if err != nil {
		return err
	}
	readyReader.SetReadDeadline(time.Now().Add(operationTimeout))
	if _, err := readyReader.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("reading the readiness notification: %w", err)
	}
	return nil
}

func (s *server) launch(extraFiles []*os.File, command ...string) error {
	log, err := os.OpenFile(s.Dir+"/stderr.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	// PHP reads the ini files in s.Dir last, so that they override the opcache.jit=off in Debian's opcache.ini.
	scanPath := strings.TrimPrefix(s.php.extensionDir+":"+s.Dir, ":")
	cmd := exec.Command("taskset", append([]string{"--cpu-list", s.env.serverCPU}, command...)...)
	// php-fpm clears its workers' environment, so rapira does not inherit one either.
	cmd.Env = []string{"PHPRC=" + s.Dir + "/php.ini", "PHP_INI_SCAN_DIR=" + scanPath}
	cmd.Stderr, cmd.ExtraFiles = log, extraFiles
	// With autogroup scheduling, Linux divides CPU time by session. php-fpm creates its own, so every server gets one.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.leaders = append(s.leaders, cmd)
	return nil
}

func (s *server) waitForText(name, text string) error {
	return s.waitUntil(fmt.Sprintf("%q in %s", text, name), time.Millisecond, func() bool {
		content, _ := os.ReadFile(s.Dir + "/" + name) // the file may not exist yet
		return strings.Contains(string(content), text)
	})
}

func (s *server) waitUntil(description string, pollInterval time.Duration, condition func() bool) error {
	for start := time.Now(); !condition(); time.Sleep(pollInterval) {
		if time.Since(start) > operationTimeout || s.env.ctx.Err() != nil {
			return fmt.Errorf("timed out after %v waiting for %s", operationTimeout, description)
		}
	}
	return nil
}

// reload requests a graceful reload. rapira and php-fpm both use SIGUSR2.
func (s *server) reload() error {
	return s.leaders[len(s.leaders)-1].Process.Signal(syscall.SIGUSR2)
}

func (s *server) stop() {
	for _, cmd := range s.leaders {
		cmd.Process.Signal(syscall.SIGTERM)
		killTimer := time.AfterFunc(operationTimeout, func() { syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
		cmd.Wait()
		killTimer.Stop()
	}
	os.RemoveAll(s.Dir)
}

func (s *server) readLogTail() []byte {
	log, _ := os.ReadFile(s.Dir + "/stderr.log") // the file does not exist if nothing was launched
	return log[max(0, len(log)-1000):]
}
