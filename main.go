// Rapira is an application server for PHP. docs/audit.md gives a reading order.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"rapira/phpembed"
)

var version = "0.1.0"

// The main goroutine is locked to the main thread. A worker parks that thread, so that signals are not delivered to PHP's.
// The master forks from it, because an engine's parent-death signal is tied to the thread that forked it.
func init() { runtime.LockOSThread() }

func main() {
	if spawnRequest, ok := phpembed.CurrentSpawnRequest(); ok {
		runWorker(spawnRequest)
	}
	cmd, err := command{name: "php"}, error(nil)
	if os.Args[0] == statusServerName {
		cmd.name = statusServerName
	} else if filepath.Base(os.Args[0]) != "php" {
		cmd, err = parseCommand(os.Args[1:])
	}
	if err == nil {
		err = cmd.execute()
	}
	if err == nil {
		exit(0)
	}
	if logs.rapira != nil {
		logs.rapira.Error(err.Error())
	} else {
		fmt.Fprintf(os.Stderr, "rapira: %s\n", appendEscaped(nil, err.Error()))
	}
	if e, ok := errors.AsType[*exitError](err); ok {
		exit(e.status)
	}
	exit(1)
}

func (cmd command) execute() error {
	switch cmd.name {
	case "help":
		_, err := fmt.Print(usage)
		return err
	case "version": // the loaded libphp may be newer than the build's headers
		return execPHP(phpembed.RoleVersion, os.Args)
	case "php":
		return execPHP(phpembed.RoleRun, os.Args)
	case statusServerName:
		return runStatusServer()
	case "status":
		return showStatus(cmd.config.Pidfile, cmd.format)
	case "reload":
		return requestReload(cmd.config.Pidfile)
	case "restart":
		return requestRestart(cmd.config.Pidfile)
	case "run":
		return runScript(cmd.config)
	case "check":
		return runCheck(cmd.config)
	default:
		return runServer(cmd.config)
	}
}
