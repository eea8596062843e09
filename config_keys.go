package main

import (
	"log/slog"
	"maps"
	"math"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	maxProcesses  = 1024
	maxSocketPath = 107 // sun_path has 108 bytes, including the terminating NUL
)

var (
	configTables = []string{"http", "pool", "supervisor", "log"}
	logTargets   = []string{"rapira", "master", "http", "php", "app", "access"}
)

// newKeyParsers returns the parser of each key, which validates and stores a value from the file or a flag.
// It is a function because a package variable would be initialized in every worker.
func newKeyParsers() map[string]func(*configBuilder, tomlValue) {
	return map[string]func(*configBuilder, tomlValue){
		"http.listen":                 (*configBuilder).parseListen,
		"http.status_listen":          func(b *configBuilder, v tomlValue) { b.StatusListen = []address{b.parseAddress(v.intToString())} },
		"http.server_name":            func(b *configBuilder, v tomlValue) { b.ServerName = v.parseString() },
		"http.server_port":            func(b *configBuilder, v tomlValue) { b.ServerPort = v.parseInt(1, 65535) },
		"http.max_body_size_mb":       func(b *configBuilder, v tomlValue) { b.MaxBodyBytes = v.parseMegabytes(1) },
		"http.keepalive_timeout_secs": func(b *configBuilder, v tomlValue) { b.KeepaliveTimeout = v.parseSeconds(1) },
		"http.write_timeout_secs":     func(b *configBuilder, v tomlValue) { b.WriteTimeout = v.parseSeconds(1) },
		"http.unsafe_field_names":     func(b *configBuilder, v tomlValue) { b.RejectUnsafeHeaders = v.parseEnum("drop", "reject") == "reject" },
		"http.root":                   func(b *configBuilder, v tomlValue) { b.Root = b.parsePath(v) },
		"http.deny":                   func(b *configBuilder, v tomlValue) { b.Deny = v.parsePathPatterns() },
		"http.scripts":                (*configBuilder).parseScripts,
		"http.rewrites":               func(b *configBuilder, v tomlValue) { v.forEachItem(b.parseRewriteRule) },
		"http.headers":                (*configBuilder).parseHeaders,
		"http.sendfile_root":          func(b *configBuilder, v tomlValue) { b.SendfileRoot = b.parsePath(v) },
		"http.types":                  func(b *configBuilder, v tomlValue) { v.forEachEntry(b.parseMIMEType) },
		"http.trusted_proxies":        func(b *configBuilder, v tomlValue) { v.forEachItem(b.parseTrustedProxy) },
		"http.server_vars":            func(b *configBuilder, v tomlValue) { v.forEachEntry(b.parseServerVar) },

		"pool.entrypoint": func(b *configBuilder, v tomlValue) { b.Entrypoint = b.parsePath(v) },
		"pool.classic":    func(b *configBuilder, v tomlValue) { b.isClassic = v.as[bool]("true or false") },
		"pool.preload":    func(b *configBuilder, v tomlValue) { b.Preload = v.as[bool]("true or false") },
		"pool.mode": func(b *configBuilder, v tomlValue) {
			b.PoolMode = poolMode(v.parseEnum("static", "dynamic", "ondemand"))
		},
		"pool.processes":                      func(b *configBuilder, v tomlValue) { b.Processes = v.parseInt(1, maxProcesses) },
		"pool.min_spare":                      func(b *configBuilder, v tomlValue) { b.MinSpare = v.parseInt(1, maxProcesses) },
		"pool.max_spare":                      func(b *configBuilder, v tomlValue) { b.MaxSpare = v.parseInt(1, maxProcesses) },
		"pool.process_idle_timeout_secs":      func(b *configBuilder, v tomlValue) { b.IdleTimeout = v.parseSeconds(1) },
		"pool.max_requests":                   func(b *configBuilder, v tomlValue) { b.MaxRequests = int64(v.parseInt(0, math.MaxInt32)) },
		"pool.max_memory_mb":                  func(b *configBuilder, v tomlValue) { b.MaxMemory = v.parseMegabytes(0) },
		"pool.max_lifetime_secs":              func(b *configBuilder, v tomlValue) { b.MaxLifetime = v.parseSeconds(0) },
		"pool.request_slowlog_timeout_secs":   func(b *configBuilder, v tomlValue) { b.SlowlogTimeout = v.parseSeconds(0) },
		"pool.request_terminate_timeout_secs": func(b *configBuilder, v tomlValue) { b.TerminateTimeout = v.parseSeconds(0) },

		"supervisor.pidfile":                      func(b *configBuilder, v tomlValue) { b.Pidfile = b.parsePath(v) },
		"supervisor.process_control_timeout_secs": func(b *configBuilder, v tomlValue) { b.ControlTimeout = v.parseSeconds(1) },
		"supervisor.user":                         func(b *configBuilder, v tomlValue) { b.user = v.intToString().parseString() },
		"supervisor.group":                        func(b *configBuilder, v tomlValue) { b.group = v.intToString().parseString() },

		"log.level":   func(b *configBuilder, v tomlValue) { b.Log.Level = v.parseLevel() },
		"log.format":  func(b *configBuilder, v tomlValue) { b.Log.JSON = v.parseEnum("plain", "json") == "json" },
		"log.targets": func(b *configBuilder, v tomlValue) { v.forEachEntry(b.parseLogTarget) },
	}
}

// findClosestKey compares name with each key without its table name, so it also finds a key in the wrong table.
func findClosestKey(name string) string {
	byShortName := map[string]string{}
	for key := range newKeyParsers() {
		_, short, _ := strings.Cut(key, ".")
		byShortName[short] = key
	}
	return byShortName[findClosestName(name, slices.Sorted(maps.Keys(byShortName)))]
}

func (b *configBuilder) parsePath(v tomlValue) string {
	path := v.parseString()
	if !filepath.IsAbs(path) {
		path = filepath.Join(b.dir, path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		v.fail("%v", err)
	}
	return path
}

func (b *configBuilder) parseListen(v tomlValue) {
	b.Listen = nil
	seen := map[address]bool{}
	v.intToString().forEachItem(func(item tomlValue) { // an integer port gets parseAddress's error, which shows the syntax
		addr := b.parseAddress(item)
		if seen[addr] {
			item.fail("%q is a duplicate", addr)
		}
		seen[addr] = addr.Port != 0 || addr.Unix != "" // port 0 may be repeated: each gets an ephemeral port
		b.Listen = append(b.Listen, addr)
	})
	if b.Listen == nil {
		v.fail("needs at least one address")
	}
}

func (b *configBuilder) parseAddress(v tomlValue) address {
	text := v.parseString()
	if path, isUnix := strings.CutPrefix(text, "unix:"); isUnix {
		if path = b.parsePath(tomlValue{v.sourceLine, path}); len(path) > maxSocketPath {
			v.fail("the socket path %.200q is longer than Linux's limit of %d bytes", path, maxSocketPath)
		}
		return address{Unix: path}
	}
	if full, err := netip.ParseAddrPort(text); err == nil && full.Addr().Zone() == "" {
		return address{IP: full.Addr().Unmap(), Port: int(full.Port())}
	}
	host, portText, hasColon := strings.CutLast(text, ":")
	if !hasColon {
		portText = text
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || strings.ContainsAny(host, ":[") {
		v.fail(`%.80q is not an address: write "127.0.0.1:8000", "[::1]:8000", ":8000" or "unix:PATH", with a port up to 65535`, text)
	}
	if host != "" {
		v.fail(`%.80q needs an IP address: write "127.0.0.1:%d" for loopback only, or ":%[2]d" for every address`, text, port)
	}
	return address{Port: int(port)}
}

func (b *configBuilder) parseTrustedProxy(v tomlValue) {
	text := v.parseString()
	if text == "unix" {
		b.TrustUnix = true
		return
	}
	if ip, err := netip.ParseAddr(text); err == nil && ip.Zone() == "" {
		text += "/" + strconv.Itoa(ip.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	v.requireValue(err == nil, `an IP address, a CIDR range or "unix"`)
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	b.TrustedProxies = append(b.TrustedProxies, prefix)
}

func (b *configBuilder) parseServerVar(name string, v tomlValue) {
	text := v.as[string]("a string in quotes")
	if name == "" || strings.Contains(name+text, "\x00") {
		v.fail("%.80q: an entry needs a name, and cannot contain a NUL byte", name)
	}
	if strings.Trim(name, "-0123456789") == "" {
		v.fail("%.80q: the name cannot be a number", name) // PHP would convert it to an integer key
	}
	b.ServerVars[name] = text
}

func (b *configBuilder) parseLogTarget(prefix string, v tomlValue) {
	matches := func(target string) bool { return strings.HasPrefix(target, prefix) }
	if prefix == "" || !slices.ContainsFunc(logTargets, matches) {
		v.fail("%.80q matches none of the targets %s", prefix, strings.Join(logTargets, ", "))
	}
	b.Log.Targets[prefix] = v.parseLevel()
}

func (v tomlValue) parseLevel() slog.Level {
	name, _ := v.data.(string)
	i := slices.Index([]string{"trace", "debug", "info", "warn", "error"}, strings.ToLower(name))
	v.requireValue(i >= 0, `"error", "warn", "info", "debug" or "trace"`)
	return levelTrace + slog.Level(4*i) // consecutive slog levels differ by 4
}
