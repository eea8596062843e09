package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// A serviceManager is a supervisor program and its control commands. The service directory is appended to each command.
type serviceManager struct {
	definition, program                  string
	upAndReady, reload, kill, down, wait string
}

var serviceManagers = []serviceManager{
	{"runit", "runsv", "sv -w 50 start", "sv hup", "sv kill", "sv down", "sv -w 50 check"},
	{"s6", "s6-supervise", "s6-svc -u -wU", "s6-svc -h", "s6-svc -k", "s6-svc -d", "s6-svwait -D"},
}

func TestServiceDefinitionsWorkUnderRunitAndS6(t *testing.T) {
	t.Parallel()
	for _, manager := range serviceManagers {
		t.Run(manager.definition, func(t *testing.T) {
			t.Parallel()
			manager.runScenario(t)
		})
	}
}

// startSupervised starts the supervisor on a copy of the service definition with only the system paths replaced,
// and waits until the service is ready.
func (manager serviceManager) startSupervised(t *testing.T, options serverOptions) *server {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	free.Close()
	options.config += fmt.Sprintf("\nhttp.listen = %q", free.Addr())
	options.configureCmd = func(cmd *exec.Cmd) {
		installBinary(t, cmd.Dir, binary)
		cmd.Env = append(cmd.Env, "PATH="+cmd.Dir+"/bin:"+os.Getenv("PATH"))
		requireNoError(t, os.CopyFS(cmd.Dir+"/service", os.DirFS("../packaging/"+manager.definition)))
		edit := exec.Command("find", "service", "-type", "f", "-exec", "sed", "-i", `s,/etc/rapira\|/var/log/rapira,`+cmd.Dir+",", "{}", "+")
		edit.Dir = cmd.Dir
		requireNoError(t, edit.Run())
		writeFile(t, cmd.Dir+"/service/down", "")
		supervisor := exec.Command(manager.program, "service")
		cmd.Path, cmd.Args, cmd.Err, cmd.ExtraFiles = supervisor.Path, supervisor.Args, supervisor.Err, nil
	}
	s := launchServer(t, options)
	s.address = free.Addr().String()
	waitUntil(t, "the supervisor", func() bool { return s.runServiceCommand(manager.down).exitCode == 0 })
	t.Cleanup(func() { // s6 starts the service in a new session
		s.runServiceCommand(manager.down)
		s.runServiceCommand(manager.kill)
	})
	s.mustRunServiceCommand(manager.upAndReady)
	return s
}

func (s *server) runServiceCommand(command string) result {
	words := strings.Fields(command)
	cmd := exec.Command(words[0], append(words[1:], s.path("service"))...)
	cmd.Env = s.cmd.Env // sv runs the check script
	return runCommand(s.t, cmd)
}

func (s *server) mustRunServiceCommand(command string) {
	s.t.Helper()
	if out := s.runServiceCommand(command); out.exitCode != 0 {
		s.t.Fatalf("%s: %+v", command, out)
	}
}

func (manager serviceManager) runScenario(t *testing.T) {
	app := func(release string) string {
		return worker.buildScript(`usleep(200_000);`, `if ($barrier = $_GET['barrier'] ?? '') { write_marker("at-$barrier"); wait_for_barrier($barrier); } echo '`+release+`';`)
	}
	s := manager.startSupervised(t, serverOptions{
		files: map[string]string{"app.php": app("first")}, ini: "opcache.validate_timestamps=0",
		config: "pool.entrypoint = 'app.php'\npool.processes = 2",
	})
	hold := func(barrier string) *client {
		c := s.dial()
		c.send(formatRequest("GET", "/?barrier="+barrier, ""))
		s.waitForMarker("at-" + barrier)
		return c
	}
	first := s.getStatus()
	expectEqual(t, "can serve once reported ready", first.CanServe, true)
	expectEqual(t, "body", s.get("/").body, "first")

	writeFile(t, s.path("app.php"), app("second"))
	s.mustRunServiceCommand(manager.reload)
	st := s.waitForStatus("the reload", func(st statusReport) bool { return st.Generation == 2 && st.State == "ready" })
	expectEqual(t, "the master after a reload", st.Pid, first.Pid)
	expectEqual(t, "body after a reload", s.get("/").body, "second")

	orphaned := hold("kill")
	s.mustRunServiceCommand(manager.kill)
	waitUntil(t, "a new master", func() bool { return syscall.Kill(first.Pid, 0) != nil && s.runControlCommand("status").exitCode == 0 })
	expectEqual(t, "body from the new master, while an old request runs", s.get("/").body, "second")
	s.releaseBarrier("kill")
	expectEqual(t, "the request that outlived its master", orphaned.read("GET").body, "second")

	inFlight := hold("stop")
	s.mustRunServiceCommand(manager.down)
	s.waitForStatus("the shutdown", func(st statusReport) bool { return st.State == "stopping" })
	s.releaseBarrier("stop")
	expectEqual(t, "the request in flight", inFlight.read("GET").body, "second")
	inFlight.Close()
	s.mustRunServiceCommand(manager.wait)
	_, err := os.Stat(s.path("rapira.pid"))
	expectEqual(t, "the pidfile is removed", os.IsNotExist(err), true)
	svlogd, _ := os.ReadFile(s.path("current"))
	expectContains(t, "the supervisor's log", string(svlogd)+s.stdout.String(), "reload finished")
}
