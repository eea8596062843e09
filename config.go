package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A config is the validated result of the defaults, rapira.toml and the flags.
// Its fields are exported because the master sends it to each worker as JSON.
// Paths are absolute, with symlinks unresolved, because each reload resolves them again.
type config struct {
	Listen              []address
	ServerName          string
	ServerPort          int // 0: the port that the client connected to
	MaxBodyBytes        int64
	KeepaliveTimeout    time.Duration
	WriteTimeout        time.Duration
	RejectUnsafeHeaders bool // a request with an unsafe header name is rejected; otherwise the header is dropped
	TrustedProxies      []netip.Prefix
	TrustUnix           bool
	ServerVars          map[string]string
	siteConfig

	Entrypoint       string
	ExecutionMode    executionMode
	Args             []string // a job's $argv; Args[0] is the script as given on the command line
	PoolMode         poolMode
	Processes        int
	MinSpare         int
	MaxSpare         int
	IdleTimeout      time.Duration
	TerminateTimeout time.Duration
	recycleConfig
	autoReloadConfig

	ConfigPath     string // the argument of --config, or empty
	Pidfile        string
	ControlTimeout time.Duration
	Credentials    *credentials // nil: PHP runs with the master's credentials
	ReadyFD        int          // 0: none

	Log logConfig
	monitoringConfig
}

type monitoringConfig struct {
	StatusListen   []address // at most one
	SlowlogTimeout time.Duration
}

// A recycleConfig has the limits at which a worker is replaced. A limit of 0 is disabled.
type recycleConfig struct {
	MaxRequests int64
	MaxMemory   int64
	MaxLifetime time.Duration
}

// An autoReloadConfig has the settings that make the master start reloads.
type autoReloadConfig struct {
	Preload          bool
	WatchDirectories []string
}

// An executionMode says how a process runs PHP. Status output shows it as "mode".
type executionMode string

const (
	modeClassic executionMode = "classic" // the script runs once for each request
	modeWorker  executionMode = "worker"  // the script boots once and calls handle_request in a loop
	modeJob     executionMode = "job"     // a command-line script, with no listener
)

// A poolMode selects the scaling policy. It is the value of pool.mode, and status output shows it as "pool".
type poolMode string

const (
	poolStatic   poolMode = "static"
	poolDynamic  poolMode = "dynamic"
	poolOndemand poolMode = "ondemand"
)

// An address is a listen address: the path of a Unix socket, or else an IP address and a port.
// The IP of ":8000" is the zero netip.Addr, which means the wildcard address.
type address struct {
	Unix string
	IP   netip.Addr
	Port int
}

// String formats the address in the syntax of http.listen.
func (a address) String() string {
	switch {
	case a.Unix != "":
		return "unix:" + a.Unix
	case a.IP.IsValid():
		return netip.AddrPortFrom(a.IP, uint16(a.Port)).String()
	}
	return ":" + strconv.Itoa(a.Port)
}

// credentials are the user and groups to which an engine drops its privileges.
type credentials struct {
	Name, Home string // empty for a numeric uid with no entry in /etc/passwd
	UID, GID   int
	Groups     []int
}

// A configBuilder accumulates a config from the file and the flags.
type configBuilder struct {
	config
	isJob, isClassic bool // validateConfig turns these into ExecutionMode
	user, group      string
	dir              string            // the base of relative paths; empty for the working directory
	keyLocations     map[string]string // by key: "rapira.toml:3: pool.mode", or the flag that set it
}

func newConfigBuilder() *configBuilder {
	return &configBuilder{keyLocations: map[string]string{}, config: config{
		Listen:           []address{{IP: netip.AddrFrom4([4]byte{127, 0, 0, 1}), Port: 8000}},
		ServerName:       "localhost",
		MaxBodyBytes:     8 << 20,
		KeepaliveTimeout: 60 * time.Second,
		WriteTimeout:     30 * time.Second,
		MIMETypes:        map[string]string{},
		ServerVars:       map[string]string{},
		PoolMode:         poolStatic,
		Processes:        min(countUsableCPUs(os.DirFS("/"), runtime.NumCPU()), maxProcesses),
		IdleTimeout:      10 * time.Second,
		ControlTimeout:   30 * time.Second,
		Log:              logConfig{Level: slog.LevelError, Targets: map[string]slog.Level{}},
	}}
}

// errorf returns an error about key, prefixed with the file and line or the flag that set it.
func (b *configBuilder) errorf(key, format string, args ...any) error {
	return fmt.Errorf("%s: %s", cmp.Or(b.keyLocations[key], key), fmt.Sprintf(format, args...))
}

// readFile reads the configuration file name. If onlyKey is not empty, all other keys are ignored.
func (b *configBuilder) readFile(name, onlyKey string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxTOMLSize+1))
	if err != nil {
		return err
	}
	if len(text) > maxTOMLSize {
		return fmt.Errorf("%s: the file is larger than %d MiB", name, maxTOMLSize>>20)
	}
	b.dir = filepath.Dir(name)
	if err := recoverConfigError(func() { b.parseTable(name, "", parseTOML(string(text)), onlyKey) }); err != nil {
		return fmt.Errorf("%s:%d: %s", name, err.line, err.message)
	}
	b.dir = ""
	return nil
}

// parseTable parses the keys of table. prefix is its name and a dot, or empty for the top level.
func (b *configBuilder) parseTable(file, prefix string, table *tomlTable, onlyKey string) {
	parsers := newKeyParsers()
	for _, name := range table.keys {
		value, key := table.values[name], prefix+name
		inner, isTable := value.data.(*tomlTable)
		switch {
		case onlyKey != "" && !strings.HasPrefix(onlyKey+".", key+"."):
		case strings.Contains(name, "."):
			value.fail("unknown key %.80q; write its dots outside the quotes", key)
		case parsers[key] != nil:
			b.keyLocations[key] = fmt.Sprintf("%s:%d: %s", file, value.sourceLine, key)
			if err := recoverConfigError(func() { parsers[key](b, value) }); err != nil {
				err.line.fail("%s: %s", key, err.message)
			}
		case isTable && slices.Contains(configTables, key):
			b.parseTable(file, key+".", inner, onlyKey)
		case slices.Contains(configTables, key):
			value.fail("%s must be a table; write [%[1]s] with its keys below", key)
		case isTable:
			value.fail("unknown table %.80q%s", key, formatSuggestion(cmp.Or(findClosestName(name, configTables), findClosestKey(name))))
		default:
			value.fail("unknown key %.80q%s", key, formatSuggestion(findClosestKey(name)))
		}
	}
}

// validateConfig checks the constraints between keys and sets the derived fields. It is not called for status and reload.
func (b *configBuilder) validateConfig(command string) error {
	if b.isJob {
		b.Listen, b.siteConfig = nil, siteConfig{}
	}
	if err := cmp.Or(b.checkPool(), b.checkPaths(), b.applyLogEnvironment()); err != nil {
		return err
	}
	switch {
	case b.isJob:
		b.ExecutionMode = modeJob
	case b.isClassic:
		b.ExecutionMode = modeClassic
	default:
		b.ExecutionMode = modeWorker
	}
	if b.isJob && b.Args == nil {
		b.Args = []string{b.Entrypoint}
	}
	return b.resolveCredentials(command == "serve" || command == "work", os.Geteuid(), os.Getegid())
}

func (b *configBuilder) checkPool() error {
	dynamic := b.PoolMode == poolDynamic
	switch {
	case b.isJob && b.isClassic:
		return b.errorf("pool.classic", "rapira work does not support classic mode")
	case b.isJob && b.PoolMode != poolStatic:
		return b.errorf("pool.mode", `rapira work supports only "static"`)
	case !dynamic && b.MinSpare > 0:
		return b.errorf("pool.min_spare", `needs pool.mode = "dynamic"`)
	case !dynamic && b.MaxSpare > 0:
		return b.errorf("pool.max_spare", `needs pool.mode = "dynamic"`)
	case dynamic && (b.MinSpare == 0 || b.MaxSpare == 0):
		return b.errorf("pool.mode", `"dynamic" needs both pool.min_spare and pool.max_spare`)
	case b.MinSpare > b.MaxSpare:
		return b.errorf("pool.min_spare", "%d is greater than pool.max_spare (%d)", b.MinSpare, b.MaxSpare)
	case b.MaxSpare > b.Processes:
		return b.errorf("pool.max_spare", "%d is greater than pool.processes (%d)", b.MaxSpare, b.Processes)
	}
	return nil
}

func (b *configBuilder) checkPaths() error {
	if b.Entrypoint == "" {
		return b.errorf("pool.entrypoint", "not set; set it, or name a script on the command line")
	}
	entry, err := os.Stat(b.Entrypoint)
	switch {
	case err != nil:
		return b.errorf("pool.entrypoint", "%q: %v", b.Entrypoint, errors.Unwrap(err))
	case entry.IsDir() && b.isJob:
		return b.errorf("pool.entrypoint", "%q is a directory, not a script", b.Entrypoint)
	case entry.IsDir() && !b.isClassic:
		return b.errorf("pool.entrypoint", "%q is a directory, which needs --classic or pool.classic = true", b.Entrypoint)
	case entry.IsDir() && b.Root != "" && b.Root != b.Entrypoint:
		return b.errorf("http.root", "the entrypoint %q is a directory, which is also the document root; remove this setting or give the same path", b.Entrypoint)
	case !entry.IsDir() && b.Scripts != nil:
		return b.errorf("http.scripts", "needs a directory as pool.entrypoint; %q is already the only script that runs", b.Entrypoint)
	}
	for _, directory := range b.WatchDirectories {
		if err := b.checkDirectory("--watch", directory); err != nil {
			return err
		}
	}
	return cmp.Or(b.checkDirectory("http.root", b.Root), b.checkDirectory("http.sendfile_root", b.SendfileRoot))
}

// checkDirectory returns an error unless path, the value of key, is empty or a directory.
func (b *configBuilder) checkDirectory(key, path string) error {
	if path == "" {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return b.errorf(key, "%q: %v", path, errors.Unwrap(err))
	}
	if !info.IsDir() {
		return b.errorf(key, "%q is not a directory", path)
	}
	return nil
}

// parseLogFilter parses a RAPIRA_LOG value such as "warn,master=info", which replaces both log.level and log.targets.
func (b *configBuilder) parseLogFilter(filter string) {
	if filter != "" {
		b.Log.Level = slog.LevelError
		clear(b.Log.Targets)
		delete(b.keyLocations, "log.level")
	}
	for part := range strings.SplitSeq(strings.ReplaceAll(filter, " ", ""), ",") {
		if target, level, found := strings.Cut(part, "="); found {
			b.parseLogTarget(target, tomlValue{data: level})
		} else if part != "" {
			b.Log.Level = tomlValue{data: part}.parseLevel()
			b.keyLocations["log.level"] = "RAPIRA_LOG"
		}
	}
}

// applyLogEnvironment overrides the log levels with RAPIRA_LOG. If no level then applies to the target php, it gets warn.
func (b *configBuilder) applyLogEnvironment() error {
	if err := recoverConfigError(func() { b.parseLogFilter(os.Getenv("RAPIRA_LOG")) }); err != nil {
		return fmt.Errorf("RAPIRA_LOG: %s", err.message)
	}
	hasPHPLevel := b.keyLocations["log.level"] != ""
	for prefix := range b.Log.Targets {
		hasPHPLevel = hasPHPLevel || strings.HasPrefix("php", prefix)
	}
	if !hasPHPLevel {
		b.Log.Targets["php"] = slog.LevelWarn
	}
	return nil
}
