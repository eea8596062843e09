package main

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

const selfExecutable = "/proc/self/exe" // still the running binary after an upgrade replaces the file

// buildEngineEnv returns the variables that encode params, followed by the environment for PHP.
func buildEngineEnv(params phpembed.EngineParams, user *credentials) []string {
	params.Version = version
	params.Binary, _ = os.Executable()
	removedNames := []string{"NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES"}
	var userVariables []string
	if user != nil {
		params.IDs = append([]int{user.UID, user.GID}, user.Groups...)
		removedNames = append(removedNames, "USER", "LOGNAME", "HOME")
		if user.Name != "" {
			userVariables = []string{"USER=" + user.Name, "LOGNAME=" + user.Name, "HOME=" + user.Home}
		}
	}
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(removedNames, name)
	})
	return slices.Concat(params.BuildEnv(), userVariables, inherited)
}

// execEngine starts this binary as an engine. The child gets its channel as descriptor 3, followed by sharedFDs.
// The returned channel is the parent's end.
func execEngine(cfg *config, role phpembed.Role, release release, sharedFDs ...int) (pid, channel int, err error) {
	channel, childFD, err := newChannel()
	if err != nil {
		return 0, -1, err
	}
	defer unix.Close(childFD)
	params := phpembed.EngineParams{
		Role: role, Script: release.Script, ScriptTarget: release.ScriptTarget, Channel: phpembed.ChannelFD,
		Host: strings.ToLower(cmp.Or(cfg.ServerVars["SERVER_NAME"], cfg.ServerName)),
		Root: release.documentRoot(), Entrypoint: cfg.Entrypoint,
	}
	if release.IsDirectory {
		params.Entrypoint += "/"
	}
	files := []uintptr{0, 1, 2, uintptr(childFD)}
	if role == phpembed.RoleRun { // descriptor 3 may be one that the shell passed for the script
		params.Channel, files = childFD, files[:3]
		unix.FcntlInt(uintptr(childFD), unix.F_SETFD, 0)
	}
	for _, fd := range sharedFDs {
		files = append(files, uintptr(fd))
	}
	args := []string{"rapira-engine", cfg.Entrypoint}
	if cfg.ExecutionMode == modeJob {
		args = append(args[:1], cfg.Args...)
	}
	env := buildEngineEnv(params, cfg.Credentials)
	if pid, err = syscall.ForkExec(selfExecutable, args, &syscall.ProcAttr{Env: env, Files: files}); err != nil {
		unix.Close(channel)
		return 0, -1, fmt.Errorf("start the engine: %w", err)
	}
	return pid, channel, nil
}

func (m *master) startEngine(g *generation) (pid int, err error) {
	if !g.engineWasReady && !g.keepsRelease { // a restarted engine keeps its generation's release
		if g.release, err = resolveRelease(m.cfg); err != nil {
			return 0, err
		}
		if g.release.IsDirectory && m.cfg.ExecutionMode != modeClassic {
			return 0, fmt.Errorf("the entrypoint %s is now a directory, which only classic mode supports", m.cfg.Entrypoint)
		}
	}
	configFD, err := workerConfig{m.cfg, g.release, m.listeners.boundByMaster}.createMemfd()
	if err != nil {
		return 0, err
	}
	defer unix.Close(configFD)
	role := map[executionMode]phpembed.Role{modeClassic: phpembed.RoleClassic, modeWorker: phpembed.RoleWorker, modeJob: phpembed.RoleJob}[m.cfg.ExecutionMode]
	sharedFDs := []int{m.parentDeathFDs[0], m.scoreboardFD, configFD}
	if m.cfg.Preload && role == phpembed.RoleClassic {
		listFD, err := m.createPreloadList(g)
		if err != nil {
			return 0, err
		}
		defer unix.Close(listFD)
		sharedFDs = append(sharedFDs, listFD)
	}
	pid, g.channel, err = execEngine(m.cfg, role, g.release, sharedFDs...)
	return pid, err
}

func (m *master) closeEngine(g *generation) { closeFD(&g.channel) }

// spawnWorker sends spawnRequest and the worker's end of a new channel to the engine.
func (m *master) spawnWorker(c *child, spawnRequest phpembed.SpawnRequest) error {
	parentFD, childFD, err := newChannel()
	if err != nil {
		return err
	}
	defer unix.Close(childFD)
	unix.SetsockoptInt(parentFD, unix.SOL_SOCKET, unix.SO_PASSCRED, 1) // the kernel attaches the worker's pid to its messages
	if m.checkOnly && m.cfg.ExecutionMode == modeJob {
		spawnRequest.MaxRequests = -1 // the first keep_running call returns false, so the check runs no job
	}
	message, _ := binary.Append(nil, binary.NativeEndian, spawnRequest)
	if err := unix.Sendmsg(c.gen.channel, message, unix.UnixRights(childFD), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL); err != nil {
		unix.Close(parentFD)
		return fmt.Errorf("send a spawn request to the engine: %w", err)
	}
	c.channel = parentFD
	return nil
}

// readCPUTime returns the CPU time that all threads of pid have used, or 0 if pid has been reaped.
func (m *master) readCPUTime(pid int) time.Duration {
	var cpuTime unix.Timespec
	unix.ClockGettime(int32(^pid<<3|2), &cpuTime) // the clock id that clock_getcpuclockid(3) returns
	return time.Duration(cpuTime.Nano())
}

func (m *master) cancelSpawn(c *child) { closeFD(&c.channel) }
