package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

const (
	checkFileCommand = "check --config rapira.toml"
	checkCommand     = checkFileCommand + " app.php"
)

const everyKeyTOML = `# Réglages
[http]
listen = [
  "127.0.0.1:0",
  "[::1]:8080",
  ":80",
  "unix:run/s",
]
status_listen = ":9090"
server_name = "example.org"
server_port = 443
max_body_size_mb = 1_024
keepalive_timeout_secs = 1
write_timeout_secs = 2
unsafe_field_names = "reject"
root = "public"
deny = ["/uploads/*.php", "/private/"]
types = { GPX = "application/gpx+xml" }
scripts = ["/index.php"]
rewrites = [{ from = '^/a', to = "/b" }, { from = '^/c', to = "/d", status = 301 }]
headers = { "/" = { A = 1 }, "/build/" = { B-c = "d" } }
sendfile_root = "."
trusted_proxies = ["10.1.2.3/8", "::ffff:192.0.2.1", "::ffff:192.0.2.9/120", "::1", "unix"]
server_vars = { APP_ENV = "prod", EMPTY = "" }

[pool]
entrypoint = "public"
classic = true
mode = "dynamic"
processes = 8
min_spare = 2
max_spare = 4
process_idle_timeout_secs = 3
max_requests = 500
max_memory_mb = 64
max_lifetime_secs = 86400
request_slowlog_timeout_secs = 4
request_terminate_timeout_secs = 5

[supervisor]
pidfile = "/run/rapira.pid"
process_control_timeout_secs = 6

[log]
level = "warn"
format = "json"

[log.targets]
a = "trace"
master = "info"
`

func TestConfigKeysSetTheirFields(t *testing.T) {
	dir := chdirToFixture(t, everyKeyTOML)
	ip, prefix := netip.MustParseAddr, netip.MustParsePrefix
	expected := &config{
		Listen:     []address{{IP: ip("127.0.0.1")}, {IP: ip("::1"), Port: 8080}, {Port: 80}, {Unix: dir + "/run/s"}},
		ServerName: "example.org", ServerPort: 443, MaxBodyBytes: 1 << 30,
		KeepaliveTimeout: time.Second, WriteTimeout: 2 * time.Second, RejectUnsafeHeaders: true,
		Root: dir + "/public", Deny: []string{"/uploads/*.php", "/private/"},
		Scripts: []string{"/index.php"}, SendfileRoot: dir, Headers: []headerRule{{"/build/", "B-c", "d"}, {"/", "A", "1"}},
		Rewrites:       []rewriteRule{{regexp.MustCompile("(?s)^/a"), "/b", 0}, {regexp.MustCompile("(?s)^/c"), "/d", 301}},
		MIMETypes:      map[string]string{"gpx": "application/gpx+xml"},
		TrustedProxies: []netip.Prefix{prefix("10.0.0.0/8"), prefix("192.0.2.1/32"), prefix("192.0.2.0/24"), prefix("::1/128")},
		TrustUnix:      true, ServerVars: map[string]string{"APP_ENV": "prod", "EMPTY": ""},
		Entrypoint: dir + "/public", ExecutionMode: modeClassic, PoolMode: poolDynamic, Processes: 8, MinSpare: 2, MaxSpare: 4,
		IdleTimeout: 3 * time.Second, MaxRequests: 500, MaxMemory: 64 << 20,
		MaxLifetime: 24 * time.Hour, TerminateTimeout: 5 * time.Second,
		StatusListen: []address{{Port: 9090}}, SlowlogTimeout: 4 * time.Second,
		ConfigPath: "rapira.toml", Pidfile: "/run/rapira.pid", ControlTimeout: 6 * time.Second,
		Log: logConfig{JSON: true, Level: slog.LevelWarn, Targets: map[string]slog.Level{"a": levelTrace, "master": slog.LevelInfo}},
	}
	got := mustParseCommand(t, checkFileCommand).config
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("got      %+v\nexpected %+v", got, expected)
	}
	if formatted := fmt.Sprint(got.Listen); formatted != "[127.0.0.1:0 [::1]:8080 :80 unix:"+dir+"/run/s]" {
		t.Errorf("the addresses are formatted as %s", formatted)
	}
}

func TestDefaultsApplyWithoutConfigFlag(t *testing.T) {
	dir := chdirToFixture(t, everyKeyTOML)
	expected := &config{
		Listen:     []address{{IP: netip.MustParseAddr("127.0.0.1"), Port: 8000}},
		ServerName: "localhost", MaxBodyBytes: 8 << 20, KeepaliveTimeout: time.Minute, WriteTimeout: 30 * time.Second,
		Entrypoint: dir + "/app.php", ExecutionMode: modeWorker, PoolMode: poolStatic, Processes: countUsableCPUs(os.DirFS("/"), runtime.NumCPU()),
		IdleTimeout: 10 * time.Second, ControlTimeout: 30 * time.Second,
		MIMETypes: map[string]string{}, ServerVars: map[string]string{}, Log: logConfig{Level: slog.LevelError, Targets: map[string]slog.Level{"php": slog.LevelWarn}},
	}
	if got := mustParseCommand(t, "check app.php").config; !reflect.DeepEqual(got, expected) {
		t.Errorf("got      %+v\nexpected %+v", got, expected)
	}
}

func TestRelativePathsResolveAgainstSourceAndKeepSymlinks(t *testing.T) {
	dir := chdirToFixture(t, "")
	if err := errors.Join(os.Symlink(".", "current"), os.WriteFile("public/r.toml", []byte("supervisor.pidfile = 'pid'"), 0o644)); err != nil {
		t.Fatal(err)
	}
	c := mustParseCommand(t, "check --config public/r.toml --classic current/public/ --root current/public").config
	if c.Pidfile != dir+"/public/pid" || c.Entrypoint != dir+"/current/public" || c.Root != c.Entrypoint {
		t.Errorf("got %+v", c)
	}
}

func TestConfigErrorsReportFileLineAndCause(t *testing.T) {
	for _, test := range []struct{ toml, expected string }{
		{"[pool]\n\nproceses = 1", `3: unknown key "pool.proceses"; did you mean pool.processes?`},
		{"[http]\nmax_body_size = 1", `2: unknown key "http.max_body_size"; did you mean http.max_body_size_mb?`},
		{"[http]\nprocesses = 1", `2: unknown key "http.processes"; did you mean pool.processes?`},
		{"Listen = ':80'", `1: unknown key "Listen"; did you mean http.listen?`},
		{"\n[htpt]", `2: unknown table "htpt"; did you mean http?`},
		{"[log.target]", `1: unknown table "log.target"; did you mean log.targets?`},
		{"'http.listen' = ':80'", `1: unknown key "http.listen"; write its dots outside the quotes`},
		{`"a\nb" = 1`, `1: unknown key "a\nb"`},
		{"log = 'debug'", "1: log must be a table"},
		{"[pool]\nmode = 'static'\nmode = 'static'", `3: "mode" is already defined on line 2`},

		{"http.listen = 9000", `1: http.listen: "9000" needs an IP address: write "127.0.0.1:9000" for loopback only, or ":9000"`},
		{"http.listen = [\n':1',\n'localhost:81']", `3: http.listen: "localhost:81" needs an IP address: write "127.0.0.1:81"`},
		{"http.listen = ':65536'", `1: http.listen: ":65536" is not an address`},
		{"http.listen = '::1:80'", `1: http.listen: "::1:80" is not an address`},
		{"http.listen = '[fe80::1%lo]:80'", `1: http.listen: "[fe80::1%lo]:80" is not an address`},
		{"http.listen = 'http://127.0.0.1:80'", `1: http.listen: "http://127.0.0.1:80" is not an address`},
		{"http.listen = []", "1: http.listen: needs at least one address"},
		{"http.listen = 'unix:'", "1: http.listen: must not be empty"},
		{"http.listen = 'unix:/" + strings.Repeat("s", 107) + "'", "1: http.listen: the socket path"},
		{"http.listen = ['127.0.0.1:1', '[::ffff:127.0.0.1]:1']", `1: http.listen: "127.0.0.1:1" is a duplicate`},
		{"http.server_name = 1", "1: http.server_name: must be a string in quotes, not 1"},
		{"http.server_port = 0", "1: http.server_port: must be an integer from 1 to 65535, not 0"},
		{"http.max_body_size_mb = 1048577", "1: http.max_body_size_mb: must be an integer from 1 to 1048576"},
		{"http.write_timeout_secs = 0", "1: http.write_timeout_secs: must be an integer from 1 to 86400"},
		{"http.unsafe_field_names = 'allow'", `1: http.unsafe_field_names: must be "drop" or "reject"`},
		{"\nhttp.root = '/no/such'", `2: http.root: "/no/such": no such file or directory`},
		{"http.deny = ['uploads']", `1: http.deny: "uploads" would never match`},
		{"http.deny = ['/a//b']", `1: http.deny: "/a//b" would never match`},
		{"http.deny = ['/./a']", `1: http.deny: "/./a" would never match`},
		{"http.deny = ['/a/..']", `1: http.deny: "/a/.." would never match`},
		{"http.deny = [['/a']]", "1: http.deny: must be a string in quotes, not an array"},
		{"http.scripts = []", "1: http.scripts: needs at least one pattern"},
		{"http.scripts = ['index.php']", `1: http.scripts: "index.php" would never match`},
		{"http.scripts = ['/index.php']", "1: http.scripts: needs a directory as pool.entrypoint"},
		{"http.sendfile_root = '/no/such'", `1: http.sendfile_root: "/no/such": no such file or directory`},
		{"[http.headers]\n'*.css' = {A = 'b'}", `2: http.headers: "*.css" would never match`},
		{"[http.headers]\n'/' = 'A: b'", "2: http.headers: must be a table"},
		{"[http.headers.'/']\ncontent-LENGTH = 1", "2: http.headers: content-LENGTH cannot be configured"},
		{"[http.headers.'/']\nTransfer-Encoding = 'chunked'", "2: http.headers: Transfer-Encoding cannot be configured"},
		{"[http.headers.'/']\n'A:' = 'b'", `2: http.headers: "A:" is not a header name`},
		{"[http.headers.'/']\nA = 'b'\na = 'c'", `3: http.headers: "a" is a duplicate`},
		{`http.headers.'/'.A = "b\r\nC: d"`, `1: http.headers: "b\r\nC: d" contains a control character`},
		{"http.rewrites = ['^/a /b']", "1: http.rewrites: must be a table such as"},
		{"http.rewrites = [\n{from = 'a'}]", "2: http.rewrites: a rule needs both from and to"},
		{"http.rewrites = [{form = 'a'}]", `1: http.rewrites: unknown key "form"`},
		{"http.rewrites = [{from = '(?!a)', to = '/'}]", "1: http.rewrites: from: error parsing regexp"},
		{"http.rewrites = [{from = 'a', to = '/', status = 200}]", "1: http.rewrites: must be a status of 301, 302, 307 or 308, not 200"},
		{"http.rewrites = [{from = '(a)', to = '/$2'}]", `1: http.rewrites: to = "/$2": from has no group "2"`},
		{"http.rewrites = [{from = 'a', to = '/$uri'}]", `1: http.rewrites: to = "/$uri": from has no group "uri"`},
		{"http.rewrites = [{from = '(a)', to = '/${1'}]", `1: http.rewrites: to = "/${1": this is not a valid URL`},
		{"http.rewrites = [{from = 'a', to = '/a b'}]", `1: http.rewrites: to = "/a b": this is not a valid URL`},
		{"http.rewrites = [{from = '(a)', to = '$1'}]", `1: http.rewrites: to = "$1": write a path that starts with /`},
		{"http.rewrites = [{from = 'a', to = 'https://a/'}]", `1: http.rewrites: to = "https://a/": write a path that starts with /`},
		{"http.rewrites = [{from = 'a', to = '/a/../b'}]", `1: http.rewrites: to = "/a/../b": the path must not`},
		{"http.rewrites = [{from = 'a', to = '//a/', status = 301}]", `1: http.rewrites: to = "//a/": the path must not`},
		{"http.rewrites = [{from = '(a)', to = '$1://a/', status = 301}]", `1: http.rewrites: to = "$1://a/": this is not a valid URL`},
		{"http.rewrites = [{from = '(a)', to = 'https://a$1', status = 301}]", `1: http.rewrites: to = "https://a$1": a group cannot be part of the host`},
		{"http.rewrites = [{from = '(a)', to = 'https://$1@a/', status = 301}]", `1: http.rewrites: to = "https://$1@a/": a group cannot be part of the host`},
		{"http.types = { '*' = 'text/plain' }", `1: http.types: "*" is not an extension`},
		{"http.types = { 'a b' = 'text/plain' }", `1: http.types: "a b" is not an extension`},
		{"http.types = ['a']", "1: http.types: must be a table, not an array"},
		{"[http.types]\nPHP8 = 'text/plain'", `2: http.types: "PHP8" files are PHP source`},
		{"[http.types]\nphtml = 'text/plain'", `2: http.types: "phtml" files are PHP source`},
		{"[http.types]\nphar = 'text/plain'", `2: http.types: "phar" files are PHP source`},
		{"[http.types]\n'.a' = 'text/plain'", `2: http.types: ".a" is not an extension`},
		{"[http.types]\na = 'a/b'\nA = 'a/b'", `3: http.types: "A" is a duplicate`},
		{"[http.types]\na = 'text'", "2: http.types: must be a MIME type"},
		{`http.types.a = "a/b\r\nX: y"`, `1: http.types: "a/b\r\nX: y" contains a control character`},
		{"http.trusted_proxies = ['proxy']", `1: http.trusted_proxies: must be an IP address, a CIDR range or "unix"`},
		{"http.trusted_proxies = ['10.0.0.0/33']", "1: http.trusted_proxies: must be an IP address"},
		{"[http.server_vars]\nDEBUG = true", "2: http.server_vars: must be a string in quotes, not true"},
		{"http.server_vars.'' = 'a'", `1: http.server_vars: "": an entry needs a name`},
		{"http.server_vars.12 = 'a'", `1: http.server_vars: "12": the name cannot be a number`},
		{`http.server_vars.A = "\u0000"`, `1: http.server_vars: "A": an entry needs a name, and cannot contain a NUL byte`},

		{"pool.classic = 'true'", `1: pool.classic: must be true or false, not the string "true"`},
		{"pool.mode = 'on-demand'", `1: pool.mode: must be "static" or "dynamic" or "ondemand"`},
		{"pool.processes = 1025", "1: pool.processes: must be an integer from 1 to 1024"},
		{"pool.max_requests = -1", "1: pool.max_requests: must be an integer from 0 "},
		{"pool.max_lifetime_secs = 86401", "1: pool.max_lifetime_secs: must be an integer from 0 to 86400"},
		{"[pool]\nmin_spare = 1", `2: pool.min_spare: needs pool.mode = "dynamic"`},
		{"[pool]\nmode = 'ondemand'\nmax_spare = 1", `3: pool.max_spare: needs pool.mode = "dynamic"`},
		{"[pool]\nmode = 'dynamic'\nmin_spare = 1", `2: pool.mode: "dynamic" needs both`},
		{"[pool]\nmode = 'dynamic'\nmin_spare = 2\nmax_spare = 1", "3: pool.min_spare: 2 is greater than pool.max_spare (1)"},
		{"\nsupervisor.user = 'no-such-user'", "2: supervisor.user: cannot find the user"},
		{"supervisor.group = 7", "1: supervisor.group: needs supervisor.user"},
		{"log.level = 'warning'", `1: log.level: must be "error", "warn", "info", "debug" or "trace"`},
		{"log.format = 'text'", `1: log.format: must be "plain" or "json"`},
		{"[log.targets]\nhttps = 'info'", `2: log.targets: "https" matches none of the targets`},
		{"[log.targets]\nhttp = 1", `2: log.targets: must be "error"`},
		{strings.Repeat("\n", maxTOMLSize+1), " the file is larger than 1 MiB"},
	} {
		chdirToFixture(t, test.toml)
		expectCommandError(t, checkCommand, exitConfig, "rapira.toml:"+test.expected)
	}
}

func TestConfigKeysRejectWrongType(t *testing.T) {
	for key := range newKeyParsers() {
		chdirToFixture(t, "\n"+key+" = [true]")
		expectCommandError(t, checkCommand, exitConfig, "rapira.toml:2: "+key+": must be ")
	}
}

func TestMaxSpareIsCheckedAgainstProcessesFlag(t *testing.T) {
	chdirToFixture(t, everyKeyTOML)
	expectCommandError(t, checkFileCommand+" --processes 3", exitConfig, "pool.max_spare: 4 is greater than pool.processes (3)")
}

func TestWorkRejectsClassicModeAndScalingPools(t *testing.T) {
	for _, setting := range []string{"pool.classic = true", "pool.mode = 'ondemand'"} {
		chdirToFixture(t, setting)
		expectCommandError(t, "work --config rapira.toml app.php", exitConfig, "rapira.toml:1: "+strings.Fields(setting)[0]+": rapira work")
	}
}

func TestLogEnvironmentVariableReplacesFilter(t *testing.T) {
	chdirToFixture(t, everyKeyTOML)
	for filter, expected := range map[string]logConfig{
		"DEBUG":           {true, slog.LevelDebug, map[string]slog.Level{}},
		"info, php=warn,": {true, slog.LevelInfo, map[string]slog.Level{"php": slog.LevelWarn}},
		"h=trace":         {true, slog.LevelError, map[string]slog.Level{"h": levelTrace, "php": slog.LevelWarn}},
	} {
		t.Setenv("RAPIRA_LOG", filter)
		if got := mustParseCommand(t, checkFileCommand).config.Log; !reflect.DeepEqual(got, expected) {
			t.Errorf("%s: got %v, expected %v", filter, got, expected)
		}
	}
	for _, filter := range []string{"loud", "php=", "=info", "mysql=info"} {
		t.Setenv("RAPIRA_LOG", filter)
		expectCommandError(t, "run app.php", exitConfig, "RAPIRA_LOG: ")
	}
}

func TestConfigEncodingVariantsParseOrReportCause(t *testing.T) {
	replaceText := func(old, replacement string) string { return strings.ReplaceAll(everyKeyTOML, old, replacement) }
	encodeUTF16 := func(text string) string {
		encoded, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(text)))
		return string(encoded)
	}
	chdirToFixture(t, everyKeyTOML)
	expected := mustParseCommand(t, checkFileCommand).config
	for _, test := range []struct{ toml, expectedError string }{
		{replaceText("\n", "\r\n"), ""},
		{"\uFEFF" + everyKeyTOML, ""},
		{replaceText(" ", "\t"), ""},
		{replaceText("\n", "  \n  "), ""},
		{replaceText(`"`, "'"), ""},
		{strings.TrimSpace(everyKeyTOML), ""},
		{encodeUTF16("\uFEFF" + everyKeyTOML), "1: this is not UTF-8 text; save the file as UTF-8"},
		{encodeUTF16(replaceText("é", "e")), "1: this is not UTF-8 text"},
		{replaceText("é", "\xe9"), "1: this is not UTF-8 text"},
		{replaceText("\n", "\r"), "1: a carriage return is not followed by a line feed"},
		{replaceText(" = ", "\u00a0= "), "3: expected = after the key, found a no-break or other special space (U+00A0)"},
		{replaceText(`"public"`, "“public”"), "16: expected a value, found the curly quote “"},
		{replaceText(`"public"`, `"C:\Users\site"`), `16: this backslash escape is not supported; write \\ for a backslash, and / in a path`},
		{replaceText(`"public"`, `"web\new"`), `16: http.root: "web\new" contains a control character; in double quotes, a backslash starts an escape`},
	} {
		if err := os.WriteFile("rapira.toml", []byte(test.toml), 0o644); err != nil {
			t.Fatal(err)
		}
		if test.expectedError != "" {
			expectCommandError(t, checkFileCommand, exitConfig, "rapira.toml:"+test.expectedError)
		} else if got := mustParseCommand(t, checkFileCommand).config; !reflect.DeepEqual(got, expected) {
			t.Errorf("%q: got %+v", test.toml, got)
		}
	}
}
