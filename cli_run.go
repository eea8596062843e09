package main

import (
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

// runScript implements rapira run. PHP runs in a child process without the Go runtime, so that the script can use
// signals and fork(). This process writes its log entries, forwards signals to it, and exits with its status.
func runScript(cfg *config) error {
	startLogging(cfg.Log)
	signals := make(chan os.Signal, 16)
	for _, sig := range []syscall.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGCHLD} {
		if signal.Ignored(sig) { // under nohup, the script inherits the ignored SIGHUP
			continue
		}
		signal.Notify(signals, sig)
		if sig == unix.SIGINT || sig == unix.SIGQUIT { // a terminal sends these to the script too
			phpembed.DropTerminalSignal(sig)
		}
	}
	pid, channel, err := execEngine(cfg, phpembed.RoleRun, release{})
	if err != nil {
		return err
	}
	logsForwarded := make(chan struct{})
	go func() {
		forwardScriptLogs(channel)
		close(logsForwarded)
	}()

	var status unix.WaitStatus
	for sig := range signals {
		var exited bool
		if status, exited = reapChildren()[pid]; exited {
			break
		}
		if sig != unix.SIGCHLD {
			unix.Kill(pid, sig.(syscall.Signal))
		}
	}
	unix.Shutdown(channel, unix.SHUT_RD) // yields EOF after the queued messages, even if a forked child still holds the other end
	<-logsForwarded
	if status.Signaled() {
		exit(128 + int(status.Signal()))
	}
	exit(status.ExitStatus())
	return nil
}

func forwardScriptLogs(channel int) {
	message := make([]byte, phpembed.MaxMessage)
	for {
		n, _ := unix.Read(channel, message)
		switch {
		case n <= 0:
			return
		case message[0] == phpembed.MsgLog:
			logPHP(message[1:n])
		case message[0] == phpembed.MsgFailed:
			logs.php.Error(string(message[1:n]))
		}
	}
}

// execPHP replaces this process with an engine that has no master. args includes the program name.
func execPHP(role phpembed.Role, args []string) error {
	params := phpembed.EngineParams{Role: role, Channel: -1, Version: version}
	params.Binary, _ = os.Executable()
	return syscall.Exec(selfExecutable, args, append(params.BuildEnv(), os.Environ()...))
}

// isPHPOption reports whether arg is an option that belongs to php-cli instead of rapira.
func isPHPOption(arg string) bool {
	name, _, _ := strings.Cut(arg, "=")
	isOwnFlag := slices.ContainsFunc(flagSpecs, func(spec flagSpec) bool { return spec.name == name })
	return strings.HasPrefix(name, "-") && !isOwnFlag && name != "-h" && name != "--help"
}

// isStdinRedirected reports whether stdin can supply a script, which a terminal and /dev/null do not.
func isStdinRedirected() bool {
	info, err := os.Stdin.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}
