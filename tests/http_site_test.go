package tests

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"
)

const printRouteScript = `echo 'ran ', $_SERVER['REQUEST_URI'], ' ', $_SERVER['PATH_INFO'] ?? '-', ' ', json_encode($_GET);`

// expectHeaders compares response headers with entries such as "Name: value". Repeated headers are joined with |.
func expectHeaders(t *testing.T, r response, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		name, expected, _ := strings.Cut(entry, ":")
		expectEqual(t, name, strings.Join(r.Header.Values(name), "|"), strings.TrimSpace(expected))
	}
}

func TestDotRuleAppliesToFilesAndNotToRoutes(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(printRouteScript, serverOptions{config: "http.root = '.'", files: map[string]string{
			".env": "secret", ".well-known/acme-challenge/TOKEN": "key", "LICENSE": "secret",
			"composer.json": "secret", "a/auth.json": "secret", "vendor/composer/installed.json": "secret",
		}}))
		s.dial().expectOutcomes(map[string]string{
			"GET /wiki/.NET":                        "ran /wiki/.NET - []",
			"GET /app.php/.env":                     "ran /app.php/.env /.env []",
			"GET /.well-known/acme-challenge/TOKEN": "key",
			"GET /.well-known/webfinger":            "ran /.well-known/webfinger - []",
			"GET /LICENSE":                          "ran /LICENSE - []",

			"GET /.env": "404", "GET /composer.json": "404", "GET /a/auth.json": "404", "GET /vendor/composer/installed.json": "404",
		})
	})
}

func TestHtaccessThatDeniesAllClosesDirectory(t *testing.T) {
	t.Parallel()
	s := startServer(t, serverOptions{args: []string{"--classic", "www"}, config: "pool.processes = 1", files: map[string]string{
		"www/index.php": scriptNameScript, "www/images/.htaccess": "php_flag engine off\n", "www/images/a.png": "image",
		"www/images/deleted/.htaccess": "Require all denied\n", "www/images/deleted/a/b.png": "secret",
		"www/maintenance/.htaccess": "Deny from all\n", "www/maintenance/update.php": scriptNameScript, "www/maintenance/index.php": scriptNameScript,
	}})
	c := s.dial()
	c.expectOutcomes(map[string]string{
		"GET /images/a.png": "image", "GET /images/deleted/a/b.png": "404", "POST /maintenance/update.php/a": "404", "GET /maintenance/": "404",
	})
	writeFile(t, s.path("www/images/.htaccess"), "Require all denied\n")
	waitUntil(t, "the edited .htaccess to apply", func() bool { return c.get("/images/a.png").StatusCode == 404 })
}

func TestUnreadableHtaccessClosesDirectory(t *testing.T) {
	t.Parallel()
	s := startServer(t, withNonRootUser(worker.newAppOptions(``, serverOptions{config: "http.root = '.'", files: map[string]string{"a/b.txt": "secret"}})))
	requireNoError(t, os.WriteFile(s.path("a/.htaccess"), []byte("Require all denied"), 0))
	s.dial().expectOutcomes(map[string]string{"GET /a/b.txt": "403"})
	expectContains(t, "the log record", s.waitForRecord("cannot open"), "a/.htaccess")
}

func TestDirectoryServesIndexHTML(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"www/index.php": scriptNameScript, "www/index.html": "top", "www/docs/index.html": "docs",
		"www/both/index.html": "html", "www/both/index.php": scriptNameScript,
	}
	startServer(t, serverOptions{args: []string{"--classic", "www"}, files: files}).dial().expectOutcomes(map[string]string{
		"GET /docs/": "docs", "GET /docs?a": "301 /docs/?a", "GET /": "ran /index.php -", "GET /both/": "ran /both/index.php -",
	})
	startServer(t, worker.newAppOptions(`echo 'ran';`, serverOptions{config: "http.root = 'www'", files: files})).dial().expectOutcomes(map[string]string{
		"GET /docs/": "docs", "GET /": "ran", "GET /other/": "ran",
	})
}

func TestMediaIsServedAndUnlistedExtensionIsLoggedOnce(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`echo 'ran';`, serverOptions{config: "http.root = '.'", env: []string{"RAPIRA_LOG="}, files: map[string]string{
			"a.mkv": "file", "a.svgz": "file", "a.gpx": "file", "a.zip": "file", "b.ZIP": "file", "a.sql": "file",
		}}))
		c := s.dial()
		expectHeaders(t, c.get("/a.mkv"), "Content-Type: video/x-matroska", "Content-Encoding:")
		expectHeaders(t, c.get("/a.gpx"), "Content-Type: application/gpx+xml")
		expectHeaders(t, c.get("/a.svgz"), "Content-Type: image/svg+xml", "Content-Encoding: gzip")
		for _, target := range []string{"/a.zip", "/b.ZIP", "/a.zip", "/missing.tar", "/a.sql"} {
			expectEqual(t, target, c.get(target).body, "ran")
		}
		s.waitForRecord("extension=sql")
		expectEqual(t, "records", len(s.findRecords("not in http.types")), 2)
	})
}

func TestFileConditionEdgeCasesAndTraceMethod(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		c := startServer(t, m.newAppOptions(`echo 'ran';`, serverOptions{config: "http.root = '.'", files: map[string]string{
			"empty.txt": "", "a.txt": "0123456789", // its size puts a letter in the ETag
		}})).dial()
		etag := c.get("/a.txt").Header.Get("ETag")
		expectEqual(t, "a range of an empty file", c.get("/empty.txt", "Range: bytes=0-").StatusCode, 200)
		expectEqual(t, "an ETag in upper case", c.get("/a.txt", "If-None-Match: "+strings.ToUpper(etag)).StatusCode, 200)
		expectEqual(t, "an ETag on a second line", c.get("/a.txt", `If-None-Match: "x"`, "If-None-Match: "+etag).StatusCode, 304)
		trace := c.do("TRACE", "/", "")
		expectEqual(t, "TRACE", trace.StatusCode, 405)
		expectContains(t, "Allow", trace.Header.Get("Allow"), "GET")
	})
}

func TestRewritesKeepRequestURIAndMergeQuery(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(printRouteScript, serverOptions{config: `
			http.root = '.'
			http.deny = ['/private/']
			http.rewrites = [
				{ from = '^/wiki/(.*)', to = "/app.php?title=$1" },
				{ from = '^/(wiki|api)/(.*)', to = "/app.php/$2" },
				{ from = '^/v\d+/(.*)', to = "/$1" },
				{ from = '^/old(.*)', to = "/$1?moved=1", status = 308 },
			]`, files: map[string]string{"a.css": "css", "wiki/logo.png": "logo", "private/a.txt": "secret", ".key.txt": "secret"}}))
		s.dial().expectOutcomes(map[string]string{
			"GET /wiki/Q%26A?action=edit": `ran /wiki/Q%26A?action=edit - {"title":"Q&A","action":"edit"}`,
			"POST /api/a%3Fb=1":           "ran /api/a%3Fb=1 /a?b=1 []",
			"GET /wiki/logo.png":          "logo",
			"GET /v2/a.css":               "css",
			"GET /v2/v2/a.css":            "ran /v2/v2/a.css - []",
			"GET /v2/private/a.txt":       "404",
			"GET /v2/.key.txt":            "404",
			"GET /old/example.org?a=1":    "308 /example.org?moved=1&a=1",
			"GET /old%0D%0AA:%20b":        "308 /%0D%0AA:%20b?moved=1",

			"GET /wiki/" + strings.Repeat("!", 30000): "414",
		})
		longest := strings.Repeat("a", 65000)
		expectContains(t, "the longest rewritten path", s.get("/api/"+longest).body, " /"+longest+" ")
	})
}

func TestOnlyListedScriptsRun(t *testing.T) {
	t.Parallel()
	files := map[string]string{}
	for _, name := range []string{"index.php", "cron.php", "cron.php.old.php", "lib/a.php", "lib/index.php", "admin/a.php", "legacy/a.php"} {
		files["www/"+name] = scriptNameScript
	}
	s := startServer(t, serverOptions{args: []string{"--classic", "www"}, files: files, config: `
		http.scripts = ["/index.php", "/cron.php", "/admin/"]
		http.rewrites = [{ from = '^/legacy/.*', to = "/index.php$0" }, { from = '^/alias$', to = "/lib/a.php" }]`})
	s.dial().expectOutcomes(map[string]string{
		"GET /page": "ran /index.php -", "GET /cron.php/a": "ran /cron.php /a", "GET /admin/a.php": "ran /admin/a.php -",
		"GET /legacy/a.php": "ran /index.php /legacy/a.php", "GET /legacy/missing.php": "ran /index.php /legacy/missing.php",
		"GET /cron.php.old.php": "404", "GET /lib/a.php": "404", "GET /lib/": "404", "GET /alias": "404",
	})
}

func TestHeaderRulesApplyToFilesAndScripts(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`
			http_response_code((int) ($_GET['status'] ?? 200));
			isset($_GET['own']) && header('x-frame-options: own');`, serverOptions{config: `
			http.root = '.'
			http.rewrites = [{ from = '^/v1/(.*)', to = "/build/$1" }]
			http.headers."/build/" = { Cache-Control = "max-age=31536000, immutable" }
			http.headers."/" = { Cache-Control = "no-cache", X-Frame-Options = "DENY" }
			http.headers."/.well-known/app" = { Content-Type = "application/json" }`,
			files: map[string]string{"build/a.js": "js", "a.js": "js", ".well-known/app": "{}"}}))
		c := s.dial()
		const immutable = "Cache-Control: max-age=31536000, immutable"
		asset := c.get("/build/a.js")
		expectHeaders(t, asset, immutable, "X-Frame-Options: DENY")
		expectHeaders(t, c.get("/build/a.js", "If-None-Match: "+asset.Header.Get("ETag")), immutable, "Content-Type:")
		expectHeaders(t, c.get("/v1/a.js"), immutable)
		expectHeaders(t, c.get("/a.js"), "Cache-Control: no-cache")
		expectHeaders(t, c.get("/.well-known/app"), "Content-Type: application/json")
		expectHeaders(t, c.get("/page"), "Cache-Control: no-cache", "X-Frame-Options: DENY")
		expectHeaders(t, c.get("/page?own"), "X-Frame-Options: own")
		expectHeaders(t, c.get("/build/missing.js?status=404"), "Cache-Control:", "X-Frame-Options: DENY")
	})
}

func TestPrecompressedSiblingIsNegotiated(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(`echo 'ran';`, serverOptions{config: "http.root = '.'", files: map[string]string{"plain.js": "plain"}}))
	modified := time.Date(2027, 1, 1, 0, 0, 0, 5e8, time.UTC)
	for name, content := range map[string]string{"a.js": "identity", "a.js.br": "br", "a.js.zst": "zstd", "a.js.gz": "gzip"} {
		writeFile(t, s.path(name), fmt.Sprintf("%-8s", content)) // equal sizes and times, so only the encoding distinguishes the ETags
		requireNoError(t, os.Chtimes(s.path(name), modified, modified))
	}
	c := s.dial()
	etags := map[string]bool{}
	for accepted, expected := range map[string]string{
		"gzip, deflate, br, zstd": "br", "gzip, zstd": "zstd", "GZIP": "gzip", "br;q=0.5, gzip": "gzip", "*": "br", "br;q=0": "identity", "": "identity",
	} {
		r := c.get("/a.js", "Accept-Encoding: "+accepted)
		expectEqual(t, "the body for "+accepted, strings.TrimSpace(r.body), expected)
		expectHeaders(t, r, "Content-Encoding: "+strings.TrimPrefix(expected, "identity"), "Content-Type: text/javascript", "Vary: Accept-Encoding")
		etags[r.Header.Get("ETag")] = true
		unchanged := c.get("/a.js", "Accept-Encoding: "+accepted, "If-None-Match: "+r.Header.Get("ETag"))
		expectEqual(t, "revalidation", fmt.Sprint(unchanged.StatusCode, unchanged.Header["Vary"]), "304 [Accept-Encoding]")
	}
	expectEqual(t, "distinct ETags", len(etags), 4)
	expectEqual(t, "a range", c.get("/a.js", "Accept-Encoding: gzip", "Range: bytes=1-2").body, "zi")
	expectHeaders(t, c.get("/plain.js", "Accept-Encoding: br"), "Vary:", "Content-Encoding:")

	requireNoError(t, os.Chtimes(s.path("a.js.br"), modified, modified.Add(-time.Millisecond)))
	requireNoError(t, os.Chtimes(s.path("a.js.gz"), modified, modified.Truncate(time.Second)))
	expectHeaders(t, c.get("/a.js", "Accept-Encoding: br, gzip"), "Content-Encoding: gzip")
	writeFile(t, s.path("a.js"), "edited")
	requireNoError(t, os.Chtimes(s.path("a.js"), modified, modified.Add(time.Second)))
	expectEqual(t, "an edited file", c.get("/a.js", "Accept-Encoding: *").body, "edited")
}

const sendfileScript = `
	if (!isset($_GET['file'])) {
		echo 'ran';
		return;
	}
	header('X-Sendfile: '.getenv('PHPRC').'/'.$_GET['file']);
	header('Content-Type: application/pdf');
	header('Content-Length: 1');
	isset($_GET['header']) && header($_GET['header']);
	isset($_GET['fatal']) && trigger_error('failed', E_USER_ERROR);
	echo 'x';
	if (isset($_GET['flush'])) {
		flush();
		echo 'more';
		flush();
		write_marker('finished', 'yes');
	}`

func startSendfileServer(t *testing.T, m mode) *server {
	return startServer(t, m.newAppOptions(sendfileScript, serverOptions{
		config: "http.sendfile_root = 'files'\nhttp.headers.'/' = { X-Rule = 'yes' }", ini: "display_errors = 0",
		files: map[string]string{"files/small": "0123456789", "files/large": buildNumberedText(1 << 20), "files-old/a": "secret"},
	}))
}

func TestSendfileHonoursRangesAndConditions(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startSendfileServer(t, m)
		c := s.dial()
		r := c.get("/?file=files/small")
		expectEqual(t, "body", r.body, "0123456789")
		expectHeaders(t, r, "X-Sendfile:", "Content-Type: application/pdf", "X-Rule: yes", "Accept-Ranges: bytes")
		expectEqual(t, "a large body", c.get("/?file=files/large").body, buildNumberedText(1<<20))
		expectEqual(t, "HEAD", c.do("HEAD", "/?file=files/small", "").ContentLength, 10)
		expectEqual(t, "a range", c.get("/?file=files/small", "Range: bytes=2-4").body, "234")
		expectEqual(t, "POST ignores Range", c.do("POST", "/?file=files/small", "a", "Range: bytes=2-4").body, "0123456789")
		expectEqual(t, "revalidation", c.get("/?file=files/small", "If-None-Match: "+r.Header.Get("ETag")).StatusCode, 304)

		unchanged := c.get("/?file=files/small&header=ETag:%22own%22", `If-None-Match: "own"`)
		expectEqual(t, "the script's ETag", fmt.Sprint(unchanged.StatusCode, unchanged.Header["Etag"]), `304 ["own"]`)
		expectHeaders(t, c.get("/?file=files/small&header=Content-Encoding:gzip"), "Content-Encoding:")
		expectEqual(t, "a script that streams", c.get("/?file=files/small&flush").body, "0123456789")
		s.waitForMarker("finished")
		expectEqual(t, "the next response", c.get("/").body, "ran")
	})
}

func TestSendfileErrorDisclosesNothing(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startSendfileServer(t, m)
		requireNoError(t, os.Symlink("../files-old/a", s.path("files/link")))
		for query, expected := range map[string]string{
			"files-old/a": "500 Internal Server Error\n", "files/../files-old/a": "500 Internal Server Error\n", "files/link": "500 Internal Server Error\n",
			"files-old/missing": "500 Internal Server Error\n", "files/missing": "404 Not Found\n", "files": "404 Not Found\n",
			"files/small&header=Status:403": "x", "files/small&fatal": "",
		} {
			r := s.get("/?file=" + query)
			expectEqual(t, query, r.body, expected)
			expectEqual(t, query+" fails", r.StatusCode >= 400, true)
			expectHeaders(t, r, "X-Sendfile:")
		}
		s.waitForRecord("outside http.sendfile_root")
	})
}

func TestSendfileDownloadDoesNotOccupyPHP(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startSendfileServer(t, m)
		const size = 2 << 30 // more than the spool holds
		requireNoError(t, os.Truncate(s.path("files/large"), size))
		c := s.dial()
		c.send(formatRequest("GET", "/?file=files/large", ""))
		download := c.readHeaders()
		expectEqual(t, "length", download.ContentLength, size)
		expectEqual(t, "another request", s.get("/").body, "ran")
		_, err := io.CopyN(io.Discard, download.Body, 32<<20)
		requireNoError(t, err)
	})
}

func TestSendfileHeaderPassesThroughWithoutRoot(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(sendfileScript, serverOptions{}))
	r := s.get("/?file=app.php")
	expectEqual(t, "body", r.body, "x")
	expectHeaders(t, r, "X-Sendfile: "+s.path("app.php"))
}

func TestOldWorkerServesAssetOfNewestRelease(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s, deploy := startReleases(t, m, "pool.processes = 1\nhttp.deny = ['/denied']")
		for _, name := range []string{"app.2f9c.js", ".key.txt", "composer.json", "denied.txt", "closed/a.txt"} {
			writeFile(t, s.path("releases/v2/"+name), "new")
		}
		writeFile(t, s.path("releases/v2/closed/.htaccess"), "Require all denied")
		suspendProcess(t, s.pid()) // in classic mode, the master would replace the worker
		deploy("v2", m.buildReleaseScript("v2", ""))
		s.dial().expectOutcomes(map[string]string{
			"GET /app.2f9c.js": "new", "GET /name.txt": "v1", "GET /missing.js": "v1 v1 v1",
			"GET /.key.txt": "404", "GET /composer.json": "404", "GET /denied.txt": "404", "GET /closed/a.txt": "404",
		})
	})
}

func TestSymlinkedEntryScriptRunsInDirectoryOfSymlink(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		script := m.buildScript("", `echo basename(__FILE__), ' ', ini_get('precision'), ' ', getcwd(), ' ', $_SERVER['SCRIPT_FILENAME'];`)
		dir := createTempDirectory(t, map[string]string{
			"lib/front.php": script, "lib/next.php": script, "lib/.user.ini": "precision = 3", "www/.user.ini": "precision = 7",
		})
		requireNoError(t, os.Symlink("../lib/front.php", dir+"/www/index.php"))
		s := startServer(t, serverOptions{
			args: []string{dir + "/www/index.php"}, config: fmt.Sprintf("pool.processes = 1\npool.max_requests = 1\npool.classic = %t", m == classic),
			ini: "opcache.enable = 0\nrealpath_cache_size = 0",
		})
		expected := fmt.Sprintf(" 7 %s/www %[1]s/www/index.php", dir)
		expectEqual(t, "the script's environment", s.get("/").body, "front.php"+expected)

		requireNoError(t, os.Symlink("../lib/next.php", dir+"/www/next"))
		requireNoError(t, os.Rename(dir+"/www/next", dir+"/www/index.php"))
		if m == classic {
			s.waitForLog("reload finished", 1) // the switch starts it
		} else {
			for range 4 {
				expectEqual(t, "before the reload", s.get("/").body, "front.php"+expected)
			}
			s.mustReload()
		}
		expectEqual(t, "after the reload", s.get("/").body, "next.php"+expected)
	})
}
