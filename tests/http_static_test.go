package tests

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
)

const scriptNameScript = `<?php declare(strict_types=1); echo 'ran ', $_SERVER['SCRIPT_NAME'], ' ', $_SERVER['PATH_INFO'] ?? '-';`

// startDirectoryServer serves a directory of scripts and static files, with entrypoint as the directory or one script.
func startDirectoryServer(t *testing.T, entrypoint string) *server {
	t.Helper()
	files := map[string]string{"outside.txt": "secret", "shared/linked.txt": "linked", "public/empty.txt": ""}
	for _, name := range []string{"index.php", "info.php", "admin/index.php", "ȺȺȺȺ/a.php"} {
		files["public/"+name] = scriptNameScript
	}
	for _, name := range []string{"app.css", "model.glb", "notes.txt", ".well-known/security.txt", "plain/a.txt", "upload.png", "ȺȺȺȺa.php.txt"} {
		files["public/"+name] = "<?php file " + name
	}
	for _, name := range []string{".env", ".git/a.txt", "db.sqlite", "app.log", "info.php.bak", "a.phtml", "private/a.txt", "uploads/a/shell.php"} {
		files["public/"+name] = "secret"
	}
	s := startServer(t, serverOptions{files: files, args: []string{"--classic", "--root", "public", entrypoint}, config: `
		pool.processes = 1
		http.deny = ["/private/", "/uploads/*.php"]
		http.types = { glb = "model/gltf-binary", txt = "text/plain; charset=utf-8" }`})
	requireNoError(t, os.Symlink("../shared", s.path("public/storage")))
	requireNoError(t, syscall.Mkfifo(s.path("public/fifo.txt"), 0o644))
	return s
}

// expectOutcomes compares the body of a 200 response, and the status and Location header of any other.
func (c *client) expectOutcomes(outcomes map[string]string) {
	c.t.Helper()
	for request, expected := range outcomes {
		method, target, _ := strings.Cut(request, " ")
		r := c.do(method, target, "")
		if r.StatusCode != 200 {
			r.body = strings.TrimSpace(fmt.Sprint(r.StatusCode, " ", r.Header.Get("Location")))
		}
		expectEqual(c.t, request, r.body, expected)
	}
}

func TestDirectoryEntrypointRunsScriptNamedByPath(t *testing.T) {
	t.Parallel()
	s := startDirectoryServer(t, "public")
	c := s.dial()
	c.expectOutcomes(map[string]string{
		"GET /":                            "ran /index.php -",
		"GET /pretty/url":                  "ran /index.php -",
		"GET /plain/":                      "ran /index.php -",
		"POST /info.php?a=/b.php":          "ran /info.php -",
		"GET /info.php/a%20b/c.php":        "ran /info.php /a b/c.php",
		"GET /admin/":                      "ran /admin/index.php -",
		"GET /admin?a=%20":                 "301 /admin/?a=%20",
		"GET //example.com/../admin":       "301 /admin/",
		"GET /missing.php":                 "404",
		"GET /upload.png/x.php":            "404",
		"GET /ȺȺȺȺ/a.php/b":                "ran /ȺȺȺȺ/a.php /b",
		"GET /ȺȺȺȺa.php.txt.php":           "404",
		"GET /ȺȺȺȺa.php.txt":               "<?php file ȺȺȺȺa.php.txt",
		"GET /" + buildNumberedText(60000): "ran /index.php -",
	})
	requireNoError(t, os.Remove(s.path("public/index.php")))
	c.expectOutcomes(map[string]string{"GET /": "404", "GET /plain/": "404", "GET /info.php": "ran /info.php -"})
}

func TestEntryScriptIsOnlyScriptThatRuns(t *testing.T) {
	t.Parallel()
	startDirectoryServer(t, "public/index.php").dial().expectOutcomes(map[string]string{
		"GET /info.php": "ran /index.php -", "GET /admin": "ran /index.php -", "GET /missing.php": "ran /index.php -", "GET /index.php/a": "ran /index.php /a",
	})
}

func TestNoFileIsServedWithoutDocumentRoot(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(`echo 'ran';`, serverOptions{files: map[string]string{"app.css": "file"}}))
		s.dial().expectOutcomes(map[string]string{"GET /app.css": "ran", "GET /rapira.toml": "ran", "GET " + s.path("app.css"): "ran"})
	})
}

func TestOnlyPublicFilesOfKnownMIMETypesAreServed(t *testing.T) {
	t.Parallel()
	for _, entrypoint := range []string{"public", "public/index.php"} {
		c := startDirectoryServer(t, entrypoint).dial()
		const script = "ran /index.php -"
		c.expectOutcomes(map[string]string{
			"GET /app.css?v=1":              "<?php file app.css",
			"GET /x/..//app%2Ecss":          "<?php file app.css",
			"GET /.well-known/security.txt": "<?php file .well-known/security.txt",
			"GET /storage/linked.txt":       "linked",
			"GET /empty.txt":                "",

			"POST /app.css": script, "GET /missing.css": script, "GET /fifo.txt": script, "GET /storage/../outside.txt": script,
			"GET /db.sqlite": script, "GET /app.log": script, "GET /info.php.bak": script, "GET /a.phtml": script,
			"GET /db.sqlite?.txt": script, "GET /db.sqlite#.txt": script, "GET /db.sqlite;.txt": script, "GET /%252eenv": script,

			"GET /.env": "404", "GET /%2egit/a.txt": "404", "GET /plain%2f..%2f.env": "404", "GET http://test/.git/a.txt": "404",
			"GET /private/a.txt": "404", "POST //x/../%70rivate/./a.txt": "404", "GET /uploads/a/shell.php": "404", "GET /uploads/a/shell%2ephp/a.png": "404",

			"GET /../outside.txt": "400", "GET /plain/%2e%2e/..%2foutside.txt": "400", "GET /.env%00.txt": "400",
		})
		for target, expected := range map[string]string{"/app.css": "text/css", "/model.glb": "model/gltf-binary", "/notes.txt": "text/plain; charset=utf-8"} {
			expectEqual(t, "the type of "+target, c.get(target).Header.Get("Content-Type"), expected)
		}
	}
}

func TestStaticFilesHonorPreconditionsAndRanges(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		s := startServer(t, m.newAppOptions(``, serverOptions{config: "http.root = '.'"}))
		c := s.dial()
		for _, size := range []int{100, 16 << 10, 16<<10 + 1, 5 << 20} {
			text := buildNumberedText(size)
			writeFile(t, s.path("a.txt"), text)
			headResponse := c.do("HEAD", "/a.txt", "")
			expectEqual(t, "HEAD's length", int(headResponse.ContentLength), size)
			expectEqual(t, "body", c.get("/a.txt").body, text)
			etag, modified := headResponse.Header.Get("ETag"), headResponse.Header.Get("Last-Modified")
			for header, expected := range map[string]int{
				"If-None-Match: " + etag: 304, "If-Modified-Since: " + modified: 304, `If-Match: "other"`: 412, fmt.Sprintf("Range: bytes=%d-", size): 416,
			} {
				expectEqual(t, header, c.get("/a.txt", header).StatusCode, expected)
			}
			part := c.get("/a.txt", fmt.Sprintf("Range: bytes=3-%d", size-3), "If-Range: "+etag)
			expectEqual(t, "range", fmt.Sprint(part.StatusCode, " ", part.Header.Get("Content-Range")), fmt.Sprintf("206 bytes 3-%d/%d", size-3, size))
			expectEqual(t, "the range's body", part.body, text[3:size-2])

			edited := "!" + text[1:]
			writeFile(t, s.path("a.txt"), edited)
			expectEqual(t, "an edited file", c.get("/a.txt", "If-None-Match: "+etag).body, edited)
			expectEqual(t, "a range of an edited file", c.get("/a.txt", "Range: bytes=3-", "If-Range: "+etag).body, edited)
		}
	})
}

func TestSlowDownloadBlocksNoWorkerAndAbortsIfFileShrinks(t *testing.T) {
	t.Parallel()
	s := startServer(t, worker.newAppOptions(`echo 'ran';`, serverOptions{config: "http.root = '.'", files: map[string]string{"a.mp4": ""}}))
	requireNoError(t, os.Truncate(s.path("a.mp4"), 1<<30))
	c := s.dial()
	c.send(formatRequest("GET", "/a.mp4", ""))
	download := c.readHeaders()
	expectEqual(t, "another request", s.get("/").body, "ran")
	requireNoError(t, os.Truncate(s.path("a.mp4"), 0))
	_, err := io.Copy(io.Discard, download.Body)
	expectEqual(t, "the end of the download", err, io.ErrUnexpectedEOF)
}

func TestUnreadableFileIsForbidden(t *testing.T) {
	t.Parallel()
	config := "http.root = '.'"
	if os.Getuid() == 0 {
		config += "\nsupervisor.user = '65534'"
	}
	s := startServer(t, worker.newAppOptions(``, serverOptions{config: config}))
	requireNoError(t, os.WriteFile(s.path("a.txt"), []byte("secret"), 0))
	s.dial().expectOutcomes(map[string]string{"GET /a.txt": "403"})
}
