package main

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A pidfile is locked while its master runs, so a stale file does not prevent a start.
type pidfile struct{ *os.File }

func createPidfile(path string) (pidfile, error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o644)
		if err != nil {
			return pidfile{}, fmt.Errorf("cannot write the pidfile: %w", err)
		}
		// A POSIX record lock, because children do not inherit it.
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		if err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &lock); err != nil {
			defer file.Close()
			if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
				err = fmt.Errorf("another master is already running, with pid %d", lock.Pid)
			}
			return pidfile{}, fmt.Errorf("cannot lock the pidfile %s: %w", path, err)
		}
		opened, _ := file.Stat()
		if current, err := os.Stat(path); err != nil || !os.SameFile(opened, current) {
			file.Close() // the previous master removed the file after it was opened here
			continue
		}
		err = file.Truncate(0)
		_, writeErr := fmt.Fprintln(file, os.Getpid())
		if err := errors.Join(err, writeErr); err != nil {
			pidfile{file}.remove()
			return pidfile{}, fmt.Errorf("cannot write the pidfile: %w", err)
		}
		return pidfile{file}, nil
	}
}

func (p pidfile) remove() {
	os.Remove(p.Name())
	p.Close()
}
