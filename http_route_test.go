package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// publicFiles and publicCode are the only files in the fixture that a URL may send or run.
var (
	publicFiles = []string{
		"app.css", "app.css.gz", "LOGO.PNG", "a b/é.txt", "upload.png", "model.stl", ".well-known/security.txt", "uploads/photo.jpg", "lib.php/x.js",
		".well-known/acme-challenge/a_B-1", "vendor/a.js", "docs/index.html", "index.html", "closed/open/a.txt", "to/kept.txt",
	}
	publicCode  = []string{"index.php", "info.php", "admin/index.php", "a b/index.php", "lib.php/run.php", "Ⱥ.php"}
	hiddenFiles = []string{
		".env", ".git/index.php", ".git/a.txt", ".well-known/.key.txt", "admin/.old.php", "db.sqlite", "info.php.bak", "SHOUT.PHP", "page.phtml", "README",
		"private/a.txt", "private/index.php", "uploads/shell.php", "uploads/deep/index.php", "../outside.txt", "../outside.php", "../public2/a.txt",
		".well-known-not/a.txt", "composer.json", "lib.php/auth.json", "vendor/composer/installed.json", "vendor/composer/check.php", "backup.zip",
		"closed/a.txt", "closed/a.txt.gz", "closed/a.djvu", "closed/run.php", "closed/deep/a.txt", "closed/deep/index.html",
		"excluded.php", "excluded/index.php", "info.php.old.php", "app.css.br", "../downloads/a.bin", "../downloads-old/a.bin",
	}
)

const routerTOML = `
[http]
root = "public"
sendfile_root = "downloads"
deny = ["/private/", "/uploads/*.php", "/*.br"]
types = { stl = "model/stl" }
scripts = ["/index.php", "/info.php", "/a*/index.php", "/admin/", "/lib.php/", "/Ⱥ.php", "/uploads/", "/closed/", "/.git/", "/vendor/"]
rewrites = [
  { from = '^/to/(.*)', to = "/$1" },
  { from = '^/docs-(.*)', to = "/docs/$1" },
  { from = '^/page/(?P<title>.*)$', to = "/index.php?title=${title}&price=$$" },
  { from = '^/go(.*)', to = "/$1", status = 302 },
  { from = '^/section/(.*)', to = "/manual#$1", status = 302 },
  { from = '^/away/(.*)', to = "https://example.org/$1#top", status = 308 },
]
`

func writeTestFile(t testing.TB, path, content string) {
	t.Helper()
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
}

// newTestRouters returns routers for the fixture as a directory entrypoint, and as the root of a front controller.
func newTestRouters(t testing.TB) (directory, front *router) {
	captureHTTPLog(t)
	root := filepath.Join(t.TempDir(), "public")
	for _, name := range slices.Concat(publicFiles, publicCode, hiddenFiles) {
		writeTestFile(t, filepath.Join(root, name), name)
	}
	writeTestFile(t, root+"/closed/.htaccess", "Require all denied")
	writeTestFile(t, root+"/closed/deep/.htaccess", "Options -Indexes")
	writeTestFile(t, root+"/closed/open/.htaccess", "Require all granted")
	writeTestFile(t, root+"/../.htaccess", "Require all denied") // above the root, so it does not apply
	writeTestFile(t, root+"/../rapira.toml", routerTOML)
	for link, target := range map[string]string{"escape": "../outside.txt", "parent": "..", "alias": root + "/../downloads/a.bin"} {
		if err := os.Symlink(target, root+"/../downloads/"+link); err != nil {
			t.Fatal(err)
		}
	}
	createRouter := func(entrypoint string) *router {
		b := newConfigBuilder()
		b.Entrypoint = entrypoint
		err := b.readFile(root+"/../rapira.toml", "")
		rel, releaseErr := resolveRelease(&b.config)
		if err := cmp.Or(err, releaseErr); err != nil {
			t.Fatal(err)
		}
		return new(newRouter(&b.config, rel))
	}
	return createRouter(root), createRouter(root + "/index.php")
}

// readAndClose returns the content of file, which in the fixture is its name.
func readAndClose(file staticFile) string {
	defer unix.Close(file.fd)
	content := make([]byte, file.size)
	unix.Pread(file.fd, content, 0)
	return string(content)
}

// describeRoute resolves a request such as "GET /a", and formats the route.
func describeRoute(rt *router, methodAndTarget string) string {
	method, target, _ := strings.Cut(methodAndTarget, " ")
	to := rt.resolveRoute(&request{method: method, target: target}, 0)
	switch {
	case to.status != 0:
		return strings.TrimSpace(strconv.Itoa(to.status) + " " + to.location)
	case to.file.isOpen():
		return "send /" + readAndClose(to.file) + " " + to.file.mimeType
	}
	description := strings.TrimSpace("run " + strings.TrimPrefix(to.script, rt.Root) + " " + to.pathInfo)
	if to.query != "" {
		description += " ?" + to.query
	}
	return description
}

// An empty front means the same result as for directory.
var routeCases = []struct{ request, directory, front string }{
	{"GET /", "run /index.php", ""},
	{"GET /no/such/page", "run /index.php", ""},
	{"GET /missing.css", "run /index.php", ""},
	{"GET /index.php/a%20b/c.css", "run /index.php /a b/c.css", ""},
	{"GET /app.css", "send /app.css text/css", ""},
	{"HEAD //x/../app%2ecss", "send /app.css text/css", ""},
	{"POST /app.css", "run /index.php", ""},
	{"GET /app.css/", "run /index.php", ""},
	{"GET /LOGO.PNG", "send /LOGO.PNG image/png", ""},
	{"GET /a%20b/%C3%A9.txt", "send /a b/é.txt text/plain", ""},
	{"GET /model.stl", "send /model.stl model/stl", ""},
	{"GET /.well-known/security.txt", "send /.well-known/security.txt text/plain", ""},
	{"GET /lib.php/x.js", "send /lib.php/x.js text/javascript", ""},
	{"GET /uploads/photo.jpg", "send /uploads/photo.jpg image/jpeg", ""},
	{"GET /uploads/", "run /index.php", ""},
	{"GET /db.sqlite", "run /index.php", ""},
	{"GET /info.php.bak", "run /index.php", ""},
	{"GET /SHOUT.PHP", "run /index.php", ""},

	{"POST /info.php", "run /info.php", "run /index.php"},
	{"GET /info.php/", "run /info.php /", "run /index.php"},
	{"GET /info%2Ephp/a.php/b", "run /info.php /a.php/b", "run /index.php"},
	{"GET /lib.php/run.php/x", "run /lib.php/run.php /x", "run /index.php"},
	{"GET /%C8%BA.php/x", "run /Ⱥ.php /x", "run /index.php"},
	{"GET /admin/", "run /admin/index.php", "run /index.php"},
	{"GET /admin/.", "run /admin/index.php", "run /index.php"},
	{"GET /admin", "301 /admin/", "run /index.php"},
	{"GET //example.com/../a%20b", "301 /a%20b/", "run /index.php"},
	{"GET /missing.php", "404", "run /index.php"},
	{"GET /upload.png/x.php", "404", "run /index.php"},
	{"GET /uploads/deep/", "404", "run /index.php"},

	{"GET /.env", "404", ""},
	{"GET /index.php/private/a", "404", ""},
	{"POST /%2egit/", "404", ""},
	{"GET /admin%2f.old.php", "404", ""},
	{"GET /.well-known/.key.txt", "404", ""},
	{"GET /.well-known-not/a.txt", "404", ""},
	{"GET /private/a.txt", "404", ""},
	{"GET /x/..//%70rivate/./a.txt", "404", ""},
	{"GET /uploads/shell.php", "404", ""},
	{"GET /uploads/shell.ph%70/a.jpg", "404", ""},

	{"GET /composer.json", "404", ""},
	{"GET /lib.php/auth.json", "404", ""},
	{"GET /vendor/composer/installed.json", "404", ""},
	{"GET /vendor/composer/check.php", "404", ""},
	{"GET /vendor/a.js", "send /vendor/a.js text/javascript", ""},
	{"GET /wiki/.NET", "run /index.php", ""},
	{"GET /packages/composer.json", "run /index.php", ""},
	{"GET /index.php/.env", "run /index.php /.env", ""},
	{"GET /.well-known/acme-challenge/a_B-1", "send /.well-known/acme-challenge/a_B-1 text/plain", ""},
	{"GET /.well-known/acme-challenge", "run /index.php", ""},
	{"GET /.well-known/../README", "run /index.php", ""},
	{"GET /backup.zip", "run /index.php", ""},

	{"GET /docs/", "send /docs/index.html text/html", ""},
	{"GET /docs?a", "301 /docs/?a", "run /index.php ?a"},
	{"POST /docs/", "run /index.php", ""},

	{"GET /closed/a.txt", "404", ""},
	{"GET /closed/a.djvu", "404", ""},
	{"GET /closed/deep/a.txt", "404", ""},
	{"GET /closed/deep/", "404", ""},
	{"GET /closed/run.php/x", "404", "run /index.php"},
	{"GET /closed/open/a.txt", "send /closed/open/a.txt text/plain", ""},
	{"GET /closed/route", "run /index.php", ""},

	{"GET /excluded.php", "404", "run /index.php"},
	{"GET /info.php.old.php", "404", "run /index.php"},
	{"GET /excluded/", "404", "run /index.php"},

	{"GET /to/app.css", "send /app.css text/css", ""},
	{"GET /to/kept.txt", "send /to/kept.txt text/plain", ""},
	{"GET /to/info.php/a%3Fb?c", "run /info.php /a?b ?c", "run /index.php ?c"},
	{"GET /to/to/app.css", "run /index.php", ""},
	{"GET /to/%2561pp.css", "run /index.php", ""},
	{"GET /to/.env", "404", ""},
	{"GET /to/private/a.txt", "404", ""},
	{"GET /to/closed/a.txt", "404", ""},
	{"GET /to/excluded.php", "404", "run /index.php"},
	{"GET /docs-../app.css", "400", ""},
	{"GET /page/a%26b=c%20d%0A%23?e=%20", "run /index.php ?title=a%26b%3Dc%20d%0A%23&price=$&e=%20", ""},
	{"GET /go/example.com", "302 /example.com", ""},
	{"GET /go%5Cexample.com%0D%0AA:%20b%3Fc?d", "302 /%5Cexample.com%0D%0AA:%20b%3Fc?d", ""},
	{"GET /section/a%20b+c?d", "302 /manual?d#a%20b%2Bc", ""},
	{"GET /away/a?b", "308 https://example.org/a?b#top", ""},

	{"TRACE /", "405", ""},
	{"CONNECT /", "405", ""},
	{"GET /../outside.txt", "400", ""},
	{"GET /a/%2e%2e/%2E%2E%2fpublic/app.css", "400", ""},
	{"GET /..", "400", ""},
	{"GET /info.php%00.txt", "400", ""},
	{"GET /%zz", "400", ""},
	{"GET /%2", "400", ""},
}

func TestRouteTable(t *testing.T) {
	directory, front := newTestRouters(t)
	for _, c := range routeCases {
		if got := describeRoute(directory, c.request); got != c.directory {
			t.Errorf("%s with a directory entrypoint: got %q, expected %q", c.request, got, c.directory)
		}
		if got, expected := describeRoute(front, c.request), cmp.Or(c.front, c.directory); got != expected {
			t.Errorf("%s with one script: got %q, expected %q", c.request, got, expected)
		}
	}
	if got := describeRoute(front, "GET /page/"+strings.Repeat("é", maxHeaderBytes/4)); got != "414" {
		t.Errorf("a rewritten URL over the size limit: got %.80q, expected 414", got)
	}
}

func TestRouteWithoutRootAppliesOnlyDenyPatterns(t *testing.T) {
	rt := newRouter(&config{Deny: []string{"/private"}}, release{Script: "/app.php", ScriptName: "/app.php"})
	for path, expected := range map[string]string{"/etc/a.txt": "run /app.php", "/.env": "run /app.php", "/other.php": "run /app.php", "/private-2": "404"} {
		if got := describeRoute(&rt, "GET "+path); got != expected {
			t.Errorf("%s: got %q, expected %q", path, got, expected)
		}
	}
}

func TestFrontControllerRouteDoesNotAllocate(t *testing.T) {
	_, front := newTestRouters(t)
	front.site.Rewrites = nil
	for _, target := range []string{"/", "/blog/post?a=b", "/index.php/a.css"} {
		r := &request{method: "GET", target: target}
		if count := testing.AllocsPerRun(10, func() { front.resolveRoute(r, 0) }); count > 0 {
			t.Errorf("%s: got %v allocations, expected 0", target, count)
		}
	}
}

func TestLookupCacheIsBoundedAndExpires(t *testing.T) {
	_, rt := newTestRouters(t)
	for i := range maxLookupCacheEntries + 10 {
		writeTestFile(t, fmt.Sprintf("%s/many/%d/a.txt", rt.Root, i), "")
		describeRoute(rt, fmt.Sprintf("GET /many/%d/a.txt", i))
	}
	if directories, files := len(rt.cache.directoryStatus), len(rt.cache.encodings); directories != maxLookupCacheEntries || files != maxLookupCacheEntries {
		t.Errorf("the cache has %d directories and %d files, expected %d of each", directories, files, maxLookupCacheEntries)
	}
	writeTestFile(t, rt.Root+"/many/.htaccess", "Deny from all")
	if got := describeRoute(rt, "GET /many/0/a.txt"); got == "404" {
		t.Error("the cached status was not used")
	}
	if to := rt.resolveRoute(&request{method: "GET", target: "/many/0/a.txt"}, monotonicTime(lookupCacheTTL)); to.status != statusNotFound {
		t.Errorf("after lookupCacheTTL: got status %d, expected 404", to.status)
	}
}

func TestSendfilePathIsConfinedToRoot(t *testing.T) {
	rt, _ := newTestRouters(t)
	for name, expected := range map[string]int{
		"a.bin": 0, rt.SendfileRoot + "/a.bin": 0, "alias": 0, "parent/downloads/a.bin": 0,
		"missing": 404, "": 404, "a.bin/x": 404,
		"../outside.txt": 500, "../missing": 500, "escape": 500, "parent/outside.txt": 500, "parent/missing": 500,
		rt.SendfileRoot + "-old/a.bin": 500, rt.Root + "/app.css": 500,
		"parent/downloads/missing": 404, "parent/downloads/missing/a.bin": 404,
		"parent/outside.txt/x": 500, "parent/missing/a.bin": 500,
	} {
		file, status := openSendfile(rt.SendfileRoot, name)
		if status != expected || status == 0 && readAndClose(file) != "../downloads/a.bin" {
			t.Errorf("%q: got status %d, expected %d", name, status, expected)
		}
	}
}

func TestPathPatternMatchesLikeRegexp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		pattern, text := joinRandom(random, 5, "a", "b", "/", "*"), joinRandom(random, 8, "a", "b", "/")
		expected := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*")).MatchString(text)
		if matchesPrefix(pattern, text) != expected {
			t.Fatalf("%q against %q: expected %v", pattern, text, expected)
		}
	}
}

func joinRandom(random *rand.Rand, maxParts int, parts ...string) (text string) {
	for range random.IntN(maxParts + 1) {
		text += parts[random.IntN(len(parts))]
	}
	return text
}

// checkConfinement identifies what target reaches, by a file's content and a script's inode, and returns an error unless it is public.
func checkConfinement(rt *router, target string) error {
	isPublicScript := func(script string) bool {
		reached, _ := os.Stat(script)
		return slices.ContainsFunc(publicCode, func(name string) bool {
			allowed, _ := os.Stat(filepath.Join(rt.Root, name))
			return os.SameFile(reached, allowed)
		})
	}
	r := &request{method: "GET", target: target, headers: []header{{"ACCEPT-ENCODING", "br, gzip"}}}
	switch to := rt.resolveRoute(r, 0); {
	case to.file.isOpen():
		if name := readAndClose(to.file); !slices.Contains(publicFiles, name) || to.status != 0 {
			return fmt.Errorf("%q sends %q", target, name)
		}
	case to.location != "":
		local := strings.TrimPrefix(to.location, "https://example.org")
		path, _, _ := strings.Cut(local, "?")
		if !strings.HasPrefix(path, "/") || strings.HasPrefix(path, "//") || strings.Contains(path, `\`) || !allInClass(local, targetByte) {
			return fmt.Errorf("%q redirects to %q", target, to.location)
		}
	case to.status == 0:
		if !isPublicScript(to.script) || !rt.IsDirectory && to.script != rt.Script {
			return fmt.Errorf("%q runs %q", target, to.script)
		}
		// Only the rule for /page/ adds a query, in which the rest of the path must be exactly one value.
		_, clientQuery := r.splitTarget()
		title, _ := strings.CutPrefix(to.requestPath, "/page/")
		added, _ := url.ParseQuery(strings.TrimSuffix(to.query, clientQuery))
		if to.query != clientQuery && (len(added) != 2 || !slices.Equal(added["title"], []string{title})) {
			return fmt.Errorf("%q gets the query %q", target, to.query)
		}
	}
	return nil
}

// checkSendfileConfinement passes a client's text to X-Sendfile, as a download script without validation does.
func checkSendfileConfinement(rt *router, text string) error {
	for _, name := range []string{rt.SendfileRoot + "/" + text, "./" + text} {
		if file, status := openSendfile(rt.SendfileRoot, name); status == 0 && readAndClose(file) != "../downloads/a.bin" {
			return fmt.Errorf("X-Sendfile: %q sends a file outside the root", name)
		}
	}
	return nil
}

func TestRandomEncodingsReachNoHiddenFile(t *testing.T) {
	directory, front := newTestRouters(t)
	random := rand.New(rand.NewPCG(3, 4))
	noise := []string{"/", "/", "/.", "/..", "/%2e%2e", "%2f", "/x", "/admin", "/.well-known", "/index.php", "/to", "/to/", "/docs-", "/go", "/a.txt", ".txt", "%00", "%20", `\`, ";"}
	for range 10000 {
		path := "/" + joinRandom(random, 3, noise...)
		for _, b := range []byte("/" + hiddenFiles[random.IntN(len(hiddenFiles))]) {
			format := "%c"
			if random.IntN(5) == 0 {
				format = "%%%02x"
			}
			path += fmt.Sprintf(format, b)
		}
		path += joinRandom(random, 2, noise...)
		if err := cmp.Or(checkConfinement(directory, path), checkConfinement(front, path)); err != nil {
			t.Fatal(err)
		}
	}
}

func FuzzURLReachesOnlyPublicFiles(f *testing.F) {
	directory, front := newTestRouters(f)
	logs.http = slog.New(slog.DiscardHandler) // captureHTTPLog restores it
	for _, c := range routeCases {
		_, path, _ := strings.Cut(c.request, " /")
		f.Add(path)
	}
	for _, name := range append([]string{"a.bin", "alias", "escape", "parent/outside.txt"}, hiddenFiles...) {
		f.Add(name)
		f.Add("to/" + name)
	}
	f.Fuzz(func(t *testing.T, target string) {
		r := request{buf: []byte("GET /" + target + " HTTP/1.0\r\n\r\n")}
		if r.parse(parserConfig) != 0 || r.State != stateComplete {
			return
		}
		if err := cmp.Or(checkConfinement(directory, r.target), checkConfinement(front, r.target), checkSendfileConfinement(front, target)); err != nil {
			t.Fatal(err)
		}
	})
}
