package main

import (
	"fmt"

	"rapira/phpembed"
)

// The exit statuses of sysexits.h.
const (
	exitUsage  = phpembed.ExitUsage
	exitBoot   = phpembed.ExitBoot
	exitConfig = phpembed.ExitConfig
)

// An exitError is an error with the exit status that it causes.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return e.err.Error() }

func usageErrorf(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}
