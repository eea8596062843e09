package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

const usage = `rapira is an application server for PHP.

Usage:
  rapira serve [FLAGS] [SCRIPT]        Serve HTTP.
  rapira work [FLAGS] SCRIPT [ARG...]  Supervise a pool of command-line workers.
  rapira [run] [PHP_OPTIONS] SCRIPT [ARG...]
                                       Run a script once, as the php command does.
  rapira check [FLAGS] [SCRIPT]        Run the startup checks of serve and exit.
  rapira status [FLAGS]                Show the pool; fail if it cannot serve.
  rapira reload [FLAGS]                Replace the workers and wait until done.
  rapira restart [FLAGS]               Apply a new configuration or binary.
  rapira --version | --help            Print the version or this text.

Flags of serve, check and work:
  --config FILE    Read the configuration from FILE. Flags override the file.
  --processes N    Run N workers. The default is the number of usable CPUs.
  --user USER      Run PHP as USER. This is required when started as root.
  --ready-fd N     Write a newline to file descriptor N when ready.
  --watch DIR      Reload when a PHP, template or configuration file below DIR
                   changes. The flag can be repeated.

Flags of serve and check:
  --listen ADDR    Listen on IP:PORT, [IPv6]:PORT, :PORT or unix:PATH. The flag
                   can be repeated. The default is 127.0.0.1:8000.
  --classic        Run SCRIPT once per request. SCRIPT can be a directory.
  --preload        Preload the classes that requests autoload in classic mode.
  --root DIR       Serve static files from the directory DIR.

Flags of status, reload and restart:
  --config FILE    Find the server through supervisor.pidfile in FILE.
  --pidfile FILE   Find the server through its pidfile.
  --format FORMAT  Print the status as table (the default), json or prometheus.

PHP options:
  -d NAME=VALUE    Set an ini setting.
  -c PATH, -n      Read php.ini from PATH, or read no ini file.
  -f SCRIPT        Run SCRIPT. Without a script, the code is read from stdin.
  -r CODE          Run CODE instead of a script.
  -l               Check the syntax of each SCRIPT.
  -m, -v, -i       Print PHP's extensions, version or phpinfo().

Exit status:
  0   The command succeeded.
  64  The command line is invalid.
  70  The application failed to boot.
  78  The configuration is invalid.
  1   Another error occurred.
`

// A command is a parsed command line with its configuration.
type command struct {
	name   string  // one of commandNames, or "php" if the arguments are those of php-cli
	config *config // nil for help, version and php
	format string  // the output format of rapira status
}

var commandNames = []string{"serve", "work", "run", "check", "status", "reload", "restart", "version", "help"}

// A flagSpec describes one flag.
type flagSpec struct {
	name     string
	key      string // the configuration key that the flag sets; empty if applyFlag handles it
	kind     flagKind
	commands string // the commands that accept it, separated by spaces
}

// A flagKind is the type of a flag's value.
type flagKind int

const (
	flagString flagKind = iota
	flagInteger
	flagBoolean // the value is optional, and defaults to true
	flagList    // each occurrence adds one string
)

var flagSpecs = []flagSpec{
	{"--config", "", flagString, "serve check work status reload restart"},
	{"--listen", "http.listen", flagList, "serve check"},
	{"--processes", "pool.processes", flagInteger, "serve check work"},
	{"--classic", "pool.classic", flagBoolean, "serve check"},
	{"--preload", "pool.preload", flagBoolean, "serve check"},
	{"--watch", "", flagString, "serve check work"},
	{"--root", "http.root", flagString, "serve check"},
	{"--user", "supervisor.user", flagString, "serve check work"},
	{"--ready-fd", "", flagInteger, "serve check work"},
	{"--pidfile", "supervisor.pidfile", flagString, "status reload restart"},
	{"--format", "", flagString, "status"},
}

// scriptOperand describes SCRIPT, which sets a key as a flag does.
var scriptOperand = flagSpec{name: "script", key: "pool.entrypoint"}

// commandFlags returns the names of the flags that command accepts.
func commandFlags(command string) (names []string) {
	for _, spec := range flagSpecs {
		if slices.Contains(strings.Fields(spec.commands), command) {
			names = append(names, spec.name)
		}
	}
	return names
}

// A commandLine is the arguments, split into a command name, flags and operands but not yet validated.
type commandLine struct {
	name     string
	flags    []flagValue
	config   string
	operands []string
}

type flagValue struct {
	flagSpec
	text string
}

func (c *commandLine) runsJobs() bool { return c.name == "work" || c.name == "run" }

// parseCommand parses args, which exclude the program name, and the configuration file that --config names.
// Every error is an *exitError.
func parseCommand(args []string) (command, error) {
	line, err := splitCommandLine(args)
	if err != nil {
		return command{}, err
	}
	if line.name == "help" || line.name == "version" || line.name == "php" {
		return command{name: line.name}, nil
	}
	cmd, err := line.buildCommand()
	if _, hasStatus := errors.AsType[*exitError](err); err != nil && !hasStatus {
		err = &exitError{exitConfig, err}
	}
	return cmd, err
}

func splitCommandLine(args []string) (*commandLine, error) {
	if len(args) == 0 && isStdinRedirected() {
		return &commandLine{name: "php"}, nil
	}
	if len(args) == 0 {
		return nil, usageErrorf("name a command or a script; see rapira --help")
	}
	first := args[0]
	switch {
	case first == "--help" || first == "-h":
		return &commandLine{name: "help"}, nil
	case first == "--version":
		return &commandLine{name: "version"}, nil
	case first == "run" && len(args) > 1 && isPHPOption(args[1]):
		return &commandLine{name: first, operands: args[1:]}, nil
	case slices.Contains(commandNames, first):
		line := &commandLine{name: first}
		return line, line.parseArgs(args[1:])
	}
	file, err := os.Stat(first)
	hint := formatSuggestion(findClosestName(strings.TrimLeft(first, "-"), commandNames))
	isScript := err == nil && !file.IsDir() || err != nil && strings.ContainsAny(first, "./") && first[0] != '-'
	isMisspeltCommand := hint != "" && len(first) > 2 && strings.HasPrefix(first, "--")
	if isScript || isPHPOption(first) && !isMisspeltCommand {
		return &commandLine{name: "php"}, nil
	}
	return nil, usageErrorf("%q is neither a command nor a file%s", first, cmp.Or(hint, "; see rapira --help"))
}

// parseArgs splits the arguments after the command name. For work and run, all arguments after the script are operands.
func (c *commandLine) parseArgs(args []string) error {
	for ; len(args) > 0 && args[0] != "--"; args = args[1:] {
		name, text, hasText := strings.Cut(args[0], "=")
		isFlag := strings.HasPrefix(name, "-")
		switch {
		case !isFlag && c.runsJobs():
			c.operands = args
			return nil
		case !isFlag:
			c.operands = append(c.operands, args[0])
			continue
		case name == "--help" || name == "-h":
			c.name = "help"
			return nil
		case !slices.Contains(commandFlags(c.name), name):
			hint := formatSuggestion(findClosestName(name, commandFlags(c.name)))
			return usageErrorf("%s has no flag %q%s", c.name, name, cmp.Or(hint, "; see rapira --help"))
		}
		spec := flagSpecs[slices.IndexFunc(flagSpecs, func(spec flagSpec) bool { return spec.name == name })]
		switch {
		case !hasText && spec.kind == flagBoolean:
			text = "true"
		case !hasText && len(args) > 1 && !strings.HasPrefix(args[1], "--"):
			args = args[1:]
			text = args[0]
		}
		if text == "" {
			return usageErrorf("%s needs a value", name)
		}
		if name == "--config" {
			c.config = text
		} else {
			c.flags = append(c.flags, flagValue{spec, text})
		}
	}
	if len(args) > 0 {
		c.operands = append(c.operands, args[1:]...)
	}
	return nil
}

// buildCommand applies the defaults, then the configuration file, then the flags.
func (c *commandLine) buildCommand() (command, error) {
	b := newConfigBuilder()
	cmd := command{name: c.name, config: &b.config, format: "table"}
	if c.name == "run" && (len(c.operands) > 0 || isStdinRedirected()) { // the engine parses the operands
		b.Log.Level = slog.LevelWarn // a one-off script, such as a migration, shows its warnings
		b.ExecutionMode, b.Args = modeJob, c.operands
		return cmd, b.applyLogEnvironment()
	}
	// These commands read only supervisor.pidfile, so that an error in another key cannot block them.
	isClient, onlyKey := c.name == "status" || c.name == "reload" || c.name == "restart", ""
	switch {
	case isClient && len(c.operands) > 0:
		return cmd, usageErrorf("%s takes only flags, not %q", c.name, c.operands[0])
	case isClient:
		onlyKey = "supervisor.pidfile"
	case len(c.operands) == 0 && c.config == "":
		return cmd, usageErrorf("%s needs a script; see rapira --help", c.name)
	case c.runsJobs():
		b.isJob, b.Args = true, c.operands
	case len(c.operands) > 1:
		return cmd, usageErrorf("%s takes one script, but %q follows %q", c.name, c.operands[1], c.operands[0])
	}
	if c.config != "" {
		if err := b.readFile(c.config, onlyKey); err != nil {
			return cmd, err
		}
	}
	if err := c.applyFlags(b, &cmd); err != nil {
		return cmd, err
	}
	if !isClient {
		b.ConfigPath = c.config
		return cmd, b.validateConfig(c.name)
	}
	if b.Pidfile == "" {
		return cmd, fmt.Errorf("%s needs --pidfile, or --config with supervisor.pidfile set", c.name)
	}
	return cmd, nil
}

// applyFlags applies the flags in order, and then the script operand.
func (c *commandLine) applyFlags(b *configBuilder, cmd *command) error {
	flags := c.flags
	if len(c.operands) > 0 {
		flags = append(flags, flagValue{scriptOperand, c.operands[0]})
	}
	lists := map[string][]tomlValue{}
	for _, flag := range flags {
		value := flag.parseValue()
		if flag.kind == flagList {
			lists[flag.name] = append(lists[flag.name], value)
			value.data = lists[flag.name]
		}
		if err := recoverConfigError(func() { applyFlag(b, cmd, flag.flagSpec, value) }); err != nil {
			return usageErrorf("%s: %s", flag.name, err.message)
		}
	}
	return nil
}

// applyFlag passes value to the parser of the flag's key, so that flags and keys are validated identically.
func applyFlag(b *configBuilder, cmd *command, flag flagSpec, value tomlValue) {
	switch flag.name {
	case "--ready-fd":
		b.ReadyFD = value.parseInt(3, math.MaxInt32)
	case "--watch":
		b.WatchDirectories = append(b.WatchDirectories, b.parsePath(value))
	case "--format":
		cmd.format = value.parseEnum("table", "json", "prometheus")
	default:
		b.keyLocations[flag.key] = flag.name
		newKeyParsers()[flag.key](b, value)
	}
}

// parseValue converts f.text to the flag's type. Invalid text stays a string, which the key's parser rejects.
func (f flagValue) parseValue() tomlValue {
	if n, err := strconv.ParseInt(f.text, 10, 64); f.kind == flagInteger && err == nil {
		return tomlValue{data: n}
	}
	if f.kind == flagBoolean && (f.text == "true" || f.text == "false") {
		return tomlValue{data: f.text == "true"}
	}
	return tomlValue{data: f.text}
}
