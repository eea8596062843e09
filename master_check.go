package main

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// runCheck implements rapira check. Its message states only what checkStartup has verified.
func runCheck(cfg *config) error {
	if err := checkStartup(*cfg, nil); err != nil {
		return err
	}
	result := "the application boots"
	if cfg.ExecutionMode == modeClassic {
		result = "the entry script compiles (it was not executed)"
		if release, _ := resolveRelease(cfg); release.Script == "" {
			result = "PHP starts (the directory has no index.php, so no script was compiled)"
		}
	}
	_, err := fmt.Println("ok: the configuration is valid and", result)
	return err
}

// checkStartup boots one worker without listeners. previous is nil except in a restart's check.
func checkStartup(cfg config, previous *restartState) error {
	createdPaths := []string{cfg.Pidfile}
	for _, address := range slices.Concat(cfg.Listen, cfg.StatusListen) {
		createdPaths = append(createdPaths, address.Unix)
	}
	for _, path := range createdPaths {
		if path == "" {
			continue
		}
		if err := unix.Access(filepath.Dir(path), unix.W_OK); err != nil {
			return fmt.Errorf("cannot create %s: %w", path, err)
		}
	}
	cfg.Listen, cfg.StatusListen, cfg.Pidfile, cfg.ReadyFD = nil, nil, "", 0
	cfg.PoolMode, cfg.Processes = poolStatic, 1
	return runMaster(&cfg, previous, true)
}

// runRestartCheck writes the result of checkRestart as the last line of stderr, for the running master, and exits.
func runRestartCheck(cfg *config, previous *restartState) {
	// The entries "worker is ready" and "stopping" would appear in the running master's log.
	cfg.Log.Targets = map[string]slog.Level{"master": slog.LevelError}
	result, status := restartCheckPassed, 0
	if err := checkRestart(cfg, previous); err != nil {
		result, status = "rapira: "+string(appendEscaped(nil, err.Error())), 1
	}
	if logs.writer != nil {
		logs.writer.flushEntries()
	}
	fmt.Fprintf(os.Stderr, "\n%s\n", result)
	exit(status)
}

func checkRestart(cfg *config, previous *restartState) error {
	if cfg.Pidfile != string(previous.Pidfile) {
		return fmt.Errorf("a restart cannot change supervisor.pidfile from %q to %q", previous.Pidfile, cfg.Pidfile)
	}
	added := listAddedAddresses(cfg.StatusListen, previous.StatusListeners)
	if !previous.IsSocketActivated {
		added = append(added, listAddedAddresses(cfg.Listen, previous.Listeners)...)
	}
	bound, err := bindListeners(added, nil)
	if err != nil {
		return err
	}
	bound.close()
	return checkStartup(*cfg, previous)
}

func listAddedAddresses(addresses []address, inherited []restartListener) []address {
	return slices.DeleteFunc(slices.Clone(addresses), func(a address) bool { return findListener(inherited, a) >= 0 })
}
