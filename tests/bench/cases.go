package main

import "slices"

const (
	kB = 1000
	mB = 1000 * kB
)

var (
	hello        = request{path: "/", expectedText: "Hello, World!"}
	helloClose   = request{path: "/", headers: []string{"Connection: close"}, expectedText: "Hello, World!"}
	helloDelayed = request{path: "/?ms=3", expectedText: "Hello, World!"}
	browser      = request{path: "/greet?name=Ada&utm_source=feed&page=2", expectedText: "Hello, Ada! GET en-GB", headers: []string{
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
		"Accept-Language: en-GB,en;q=0.5",
		"Accept-Encoding: br, zstd", // with gzip, only nginx would compress
		"Referer: http://localhost/start",
		"Cookie: theme=dark; consent=1; visitor=6f1c2a9e4b7d4c3f8a5e0d2b7c9f1a3e",
		"Upgrade-Insecure-Requests: 1",
		"Sec-Fetch-Dest: document",
		"Sec-Fetch-Mode: navigate",
		"Sec-Fetch-Site: same-origin",
	}}
	symfonyJSON   = request{path: "/json", expectedText: `{"message":"Hello, World!"}`}
	symfonyPage   = request{path: "/page/x", expectedText: "Row 50"}
	laravelPage   = request{path: "/", expectedText: "Note 20"}
	laravelNotes  = request{path: "/notes", expectedText: "Note 20"}
	mediawikiPage = request{path: "/?title=Main_Page", expectedText: "MediaWiki has been installed"}
	wordpressPage = request{path: "/", expectedText: "Hello world!"}
	// With a 100 kB range, nginx stalls for 40 ms at a time on loopback, which would bias the ratio toward rapira.
	fileRange       = request{path: "/5000000.pdf", headers: []string{"Range: bytes=1000000-1049999"}, expectedStatus: 206, expectedBytes: 50 * kB}
	fileNotModified = request{path: "/2000.pdf", headers: []string{"If-Modified-Since: " + fileModificationTime}, expectedStatus: 304}
	fileClose       = request{path: "/2000.pdf", headers: []string{"Connection: close"}, expectedBytes: 2 * kB}
)

// withDefaults sets the fields that a case omits.
var cases = slices.Concat([]benchCase{
	{name: "hello-worker-bare", mode: worker, request: hello, baseline: nginxBare, minRatio: 0.95},
	{name: "hello-worker-fpm", mode: worker, request: hello, minRatio: 8},
	{name: "hello-globals", mode: worker, site: "globals", request: browser},
	{name: "hello-classic", request: hello, minRatio: 6},
	{name: "new-connection", mode: worker, request: helloClose, baseline: nginxBare, minRatio: 0.8},

	{name: "symfony-json-worker", mode: worker, site: "symfony", request: symfonyJSON, minRatio: 8},
	{name: "symfony-json-classic", site: "symfony", request: symfonyJSON, minRatio: 1.35},
	{name: "symfony-page-worker", mode: worker, site: "symfony", request: symfonyPage},
	{name: "symfony-page-classic", site: "symfony", request: symfonyPage},
	{name: "laravel-worker", mode: worker, site: "laravel", request: laravelPage, connections: 4},
	{name: "laravel-classic", site: "laravel", request: laravelPage, connections: 4},
	{name: "laravel-classic-pool", site: "laravel", request: laravelPage, workers: 4, connections: 8},
	{name: "laravel-cpu", site: "laravel", request: laravelPage, connections: 1, metric: cpuPerRequest, concurrent: true},
	{name: "wordpress", site: "wordpress", request: wordpressPage, connections: 2, metric: clientRate},

	// Debian's nginx.conf enables the access log. The other static file cases disable it.
	{name: "static-2k-debian", site: "files", request: newFileRequest(2 * kB), baseline: nginxDebian, minRatio: 1.2},
	{name: "static-2k-no-log", site: "files", request: newFileRequest(2 * kB), baseline: nginxFiles},
	{name: "static-2k-rules", site: "files", request: newFileRequest(2 * kB), ruleCount: 20, baseline: nginxFiles, minRatio: 1},
	{name: "static-5m", site: "files", request: newFileRequest(5 * mB), baseline: nginxFiles, connections: 4},
	{name: "static-range", site: "files", request: fileRange, baseline: nginxFiles},
	{name: "static-304", site: "files", request: fileNotModified, baseline: nginxFiles},
	{name: "static-busy-php", site: "files", request: newFileRequest(2 * kB), workers: 2, connections: 16, metric: p99WithBusyPHP, maxValue: 50},
	{name: "static-busy-php-close", site: "files", request: fileClose, workers: 2, connections: 16, metric: p99WithBusyPHP, maxValue: 50},

	{name: "send-1k", site: "send", request: newDownloadRequest(1 * kB)},
	{name: "send-100k", site: "send", request: newDownloadRequest(100 * kB)},
	{name: "send-5m", site: "send", request: newDownloadRequest(5 * mB), connections: 4},
	{name: "send-50m", site: "send", request: newDownloadRequest(50 * mB), connections: 2},
	{name: "receive-1k", site: "receive", request: newPostRequest(1 * kB)},
	{name: "receive-100k", site: "receive", request: newPostRequest(100 * kB)},
	{name: "receive-5m", site: "receive", request: newPostRequest(5 * mB), connections: 4},
	{name: "receive-50m", site: "receive", request: newPostRequest(50 * mB), connections: 2},
	{name: "multipart", site: "upload", request: newUploadRequest(200 * kB)},
	{name: "session", site: "session", request: request{path: "/", expectedText: "visit "}},
	{name: "stream", site: "stream", request: request{path: "/", expectedBytes: 20 * kB}},

	{name: "unix-socket", mode: worker, request: hello, unixSocket: true, metric: clientRate},
	{name: "access-log", mode: worker, request: hello, accessLog: true},
	{name: "idle-connections", mode: worker, request: hello, metric: rateWithIdleConnections},
	{name: "64-workers", mode: worker, request: hello, workers: 64, connections: 128},
	{name: "reload", mode: worker, request: hello, workers: 4, metric: rateDuringReloads},

	// A latency ratio of 0.8 is a p99 of 1.25 times the baseline's.
	{name: "mixed-p99", mode: worker, site: "sleep", request: hello, workers: 8, connections: 24, metric: mixedP99, minRatio: 0.8},
	{name: "64-workers-p99", mode: worker, request: hello, workers: 64, connections: 128, requestRate: 4000, metric: fixedRateP99, minRatio: 0.5},
	// Serving every connection once takes 1.6 s. Starvation is measurable only in a round several times as long.
	{name: "overload", mode: worker, site: "sleep", request: helloDelayed, workers: 8, connections: 4000, minSeconds: 8, metric: maxToMeanLatency, maxValue: 2},

	{name: "ondemand-first", mode: worker, request: hello, pool: "ondemand", metric: firstRequestTime, maxValue: 15},
	{name: "start-up", mode: worker, request: hello, workers: 4, metric: startupTime},
	{name: "worker-memory", mode: worker, request: hello, metric: memoryPerWorker, maxValue: 1.5},

	{name: "binary-hello", mode: worker, request: hello, subject: rapiraStatic, baseline: rapira},
	{name: "binary-hello-bare", mode: worker, request: hello, subject: rapiraStatic, baseline: nginxBare, minRatio: 0.95},
	{name: "binary-symfony", site: "symfony", request: symfonyJSON, subject: rapiraStatic},
	{name: "binary-laravel", site: "laravel", request: laravelPage, subject: rapiraStatic, connections: 4},
	{name: "binary-laravel-pool", site: "laravel", request: laravelPage, subject: rapiraStatic, workers: 4, connections: 8},
	{name: "binary-wordpress", site: "wordpress", request: wordpressPage, subject: rapiraStatic, connections: 2, metric: clientRate},
},
	newCPUCases("symfony-json", "symfony", symfonyJSON, []variant{
		{rapira, untuned, 1}, {rapira, preload, 1.6}, {rapiraStatic, untuned, 1}, {rapiraStatic, preload, 2}, {nginxFPM, preload, 1},
	}),
	newCPUCases("symfony-page", "symfony", symfonyPage, []variant{
		{rapira, untuned, 1}, {rapira, preload, 1.4}, {rapiraStatic, untuned, 1}, {rapiraStatic, preload, 1.8}, {nginxFPM, preload, 1},
	}),
	newCPUCases("laravel-notes", "laravel", laravelNotes, []variant{
		{rapira, untuned, 1}, {rapira, preload, 1.25}, {rapiraStatic, untuned, 1}, {rapiraStatic, preload, 1.6}, {nginxFPM, preload, 1},
	}),
	newCPUCases("wordpress", "wordpress", wordpressPage, []variant{
		{rapira, untuned, 1}, {rapira, preload, 1}, {rapiraStatic, untuned, 1}, {rapiraStatic, preload, 1.12},
		{rapira, jit, 1}, {rapiraStatic, jit, 1.25}, {nginxFPM, jit, 1},
	}),
	newCPUCases("mediawiki", "mediawiki", mediawikiPage, []variant{{rapira, preload, 1}, {rapiraStatic, untuned, 1}, {rapiraStatic, preload, 1}}),
)

// A variant is a server configuration that newCPUCases compares with an untuned nginx + php-fpm.
type variant struct {
	subject  program
	tuning   tuning
	minRatio float64
}

// newCPUCases returns one case per variant, named [binary-|fpm-]PAGE-cpu[-preload|-jit]. The servers run concurrently,
// because these pages spend nearly all their time in PHP, so two servers can differ by less than two rounds do.
func newCPUCases(page, site string, r request, variants []variant) (cpuCases []benchCase) {
	prefixes := map[program]string{rapiraStatic: "binary-", nginxFPM: "fpm-"}
	for _, v := range variants {
		name := prefixes[v.subject] + page + "-cpu"
		if v.tuning != untuned {
			name += "-" + string(v.tuning)
		}
		cpuCases = append(cpuCases, benchCase{
			name: name, subject: v.subject, tuning: v.tuning, minRatio: v.minRatio,
			site: site, request: r, connections: 1, metric: cpuPerRequest, concurrent: true,
		})
	}
	return cpuCases
}
