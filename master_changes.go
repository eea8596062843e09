package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// fileVersions identifies the files that only a restart applies.
type fileVersions struct {
	binary os.FileInfo // nil if the file is missing
	config []byte      // nil unless it is a readable regular file
}

// findBinaryPath returns the path by which this process was started, without resolving symlinks,
// so that a restart follows a symlink that has been switched to another version.
func findBinaryPath() string {
	path, _ := exec.LookPath(os.Args[0])
	found, _ := os.Stat(path)
	running, _ := os.Stat(selfExecutable)
	if !os.SameFile(found, running) {
		path, _ = os.Executable()
	}
	path, _ = filepath.Abs(path)
	return path
}

func readFileVersions(binaryPath, configPath string) (versions fileVersions) {
	versions.binary, _ = os.Stat(binaryPath)
	// Reading a FIFO could block the master.
	if info, err := os.Stat(configPath); err == nil && info.Mode().IsRegular() && info.Size() <= maxTOMLSize {
		versions.config, _ = os.ReadFile(configPath)
	}
	return versions
}

// listChanges returns those of binaryPath and configPath that differ from versions.
func (versions fileVersions) listChanges(binaryPath, configPath string) (paths []string) {
	current := readFileVersions(binaryPath, configPath)
	if !os.SameFile(versions.binary, current.binary) || !versions.binary.ModTime().Equal(current.binary.ModTime()) {
		paths = append(paths, binaryPath)
	}
	if !bytes.Equal(versions.config, current.config) {
		paths = append(paths, configPath)
	}
	return paths
}

// beginReload starts a reload. It logs and returns a warning for each changed file that a reload does not apply.
func (m *master) beginReload() (generationID int, warnings []string) {
	if m.supervisor.shutdown.stopping {
		return 0, nil
	}
	const message = "a reload does not apply this change; run rapira restart"
	for _, path := range m.startupFiles.listChanges(m.binaryPath, m.cfg.ConfigPath) {
		logs.master.Error("a file has changed, but "+message, "file", path)
		warnings = append(warnings, fmt.Sprintf("%s has changed, but %s", path, message))
	}
	return m.supervisor.onReload(), warnings
}
