package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
)

// A release is the application's paths with their symlinks resolved. It is constant for a generation,
// so switching a symlink never mixes the scripts of two deployments.
type release struct {
	// Script is the entry script; for a directory entrypoint its index.php, or empty if there is none. If the file
	// itself is a symlink, that is not resolved: as in php-fpm, its directory has .user.ini and is the working directory.
	Script       string
	ScriptTarget string // the file that is compiled for Script
	ScriptName   string // the URL path of Script
	Root         string // empty: no file is served
	SendfileRoot string
	IsDirectory  bool // the entrypoint is a directory, and the URL path selects the script
}

func (r *release) paths() []*string {
	return []*string{&r.Script, &r.ScriptTarget, &r.ScriptName, &r.Root, &r.SendfileRoot}
}

func (r release) documentRoot() string { return cmp.Or(r.Root, filepath.Dir(r.Script)) }

func resolveRelease(cfg *config) (r release, err error) {
	resolve := func(key, path string) string {
		if path == "" || err != nil {
			return ""
		}
		if path, err = filepath.EvalSymlinks(path); err != nil {
			err = fmt.Errorf("resolve %s: %w", key, err)
		}
		return path
	}
	directory, name := resolve("pool.entrypoint", filepath.Dir(cfg.Entrypoint)), filepath.Base(cfg.Entrypoint)
	r.Script, r.ScriptName = filepath.Join(directory, name), "/"+name
	r.ScriptTarget = resolve("pool.entrypoint", r.Script)
	r.Root, r.SendfileRoot = resolve("http.root", cfg.Root), resolve("http.sendfile_root", cfg.SendfileRoot)
	if err != nil {
		return release{}, err
	}

	if info, err := os.Stat(r.ScriptTarget); err == nil && info.IsDir() {
		r.Root, r.ScriptName, r.IsDirectory = r.ScriptTarget, "/index.php", true
		r.Script = filepath.Join(r.Root, "index.php")
		if _, err := os.Stat(r.Script); err != nil {
			r.Script = ""
		}
		r.ScriptTarget = r.Script
	} else if cfg.ExecutionMode == modeJob {
		r.Script = r.ScriptTarget
	} else if name, err := filepath.Rel(r.Root, r.Script); err == nil && filepath.IsLocal(name) {
		r.ScriptName = "/" + name
	}
	return r, nil
}
