package tests

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// requestDumpApp evaluates the X-Run header as PHP, and returns the request's variables as flat name-value pairs.
const requestDumpApp = `
	eval($_SERVER['HTTP_X_RUN'] ?? '');
	$files = $_FILES;
	array_walk_recursive($files, static function (mixed &$value): void {
		$value = is_string($value) && is_uploaded_file($value) ? md5_file($value) : $value;
	});
	$seen = [];
	foreach (['server' => $_SERVER, 'getallheaders' => getallheaders(), 'php' => [
		'get' => $_GET, 'post' => $_POST, 'cookie' => $_COOKIE, 'request' => $_REQUEST, 'files' => $files,
		'input' => md5_file('php://input'), 'cwd' => getcwd(),
		'error' => str_replace('PHP Request Startup: ', '', error_get_last()['message'] ?? ''), // PHP versions differ in the prefix
		'getenv' => [getenv('REQUEST_URI'), getenv('HTTP_COOKIE')],
		'filter' => [filter_input_array(INPUT_GET), filter_input_array(INPUT_POST), filter_input_array(INPUT_COOKIE), filter_input(INPUT_SERVER, 'REQUEST_URI')],
		'status' => http_response_code(), 'headers_list' => headers_list(), 'sapi' => PHP_SAPI,
	]] as $group => $values) {
		foreach ($values as $name => $value) {
			$seen["$group $name"] = base64_encode(var_export($value, true));
		}
	}
	echo json_encode($seen);`

// sharedINI overrides the defaults that can differ between the PHP builds of rapira and php-fpm.
const sharedINI = "display_errors=0\nexpose_php=0\nregister_argc_argv=0\nvariables_order=GPCS\npost_max_size=1M\nupload_max_filesize=100K\n"

// nginxFastCGIConfig is a standard front controller, with the variables of nginx's fastcgi_params.
const nginxFastCGIConfig = `server {
	listen $LISTEN;
	server_name localhost;
	root %s;
	client_max_body_size 8m;
	location / { try_files /none /app.php$is_args$args; }
	location ~ ^/app\.php(/|$) {
		fastcgi_pass %s;
		fastcgi_split_path_info ^(.+?\.php)(/.*)$;
		fastcgi_param PATH_INFO $fastcgi_path_info if_not_empty;
		fastcgi_param SCRIPT_FILENAME $document_root$fastcgi_script_name;
		fastcgi_param SCRIPT_NAME $fastcgi_script_name;
		fastcgi_param GATEWAY_INTERFACE CGI/1.1;
		fastcgi_param SERVER_SOFTWARE nginx;
		fastcgi_param REQUEST_SCHEME $scheme;
		fastcgi_param REDIRECT_STATUS 200;
		fastcgi_param HTTP_PROXY "" if_not_empty;
		%s
	}
}`

const nginxVariableParams = `query_string request_method content_type content_length request_uri document_uri document_root
	server_protocol remote_addr remote_port server_addr server_port server_name`

// intendedDifferences maps a pattern to its reason. Patterns match "request: name = nginx's value".
var intendedDifferences = map[string]string{
	`: (php sapi|server SERVER_SOFTWARE|header Server) =`:      "it is another server, and it does not announce itself to clients",
	`: server FRANKENPHP_WORKER =`:                             "frameworks select their worker loop by it",
	`: server FCGI_ROLE =`:                                     "there is no FastCGI",
	`: getallheaders Content-(Type|Length) = ''$`:              "getallheaders() has only the headers that the client sent",
	`^(chunked form|curl -T -): getallheaders Content-Length`:  "likewise; CONTENT_LENGTH is set",
	`^(repeated headers: .*(List|LIST) =|two cookie headers:)`: "repeats are joined, where nginx before 1.23 leaves PHP the last",
	`^status line, (code|header): status =`:                    "a later status counts, where php-fpm keeps that of header('HTTP/1.1 ...')",
}

func isIntended(difference string) bool {
	return regexp.MustCompile("(?s)" + strings.Join(slices.Collect(maps.Keys(intendedDifferences)), "|")).MatchString(difference)
}

func buildFormPart(disposition, content string) string {
	return "------WebKitFormBoundaryx7\r\nContent-Disposition: form-data; " + disposition + "\r\n\r\n" + content + "\r\n"
}

func buildComparedRequests() map[string]string {
	const urlencoded = "Content-Type: application/x-www-form-urlencoded"
	const multipart, lastPart = "Content-Type: multipart/form-data; boundary=----WebKitFormBoundaryx7", "------WebKitFormBoundaryx7--\r\n"
	browserForm := buildFormPart(`name="title"`, "é\r\nb") + buildFormPart(`name="tags[]"`, "1") + buildFormPart(`name="tags[]"`, "2") +
		buildFormPart("name=\"docs[]\"; filename=\"dir/a %22b%22.txt\"\r\nContent-Type: text/plain", buildNumberedText(90<<10)) +
		buildFormPart("name=\"docs[]\"; filename=\"\"\r\nContent-Type: application/octet-stream", "") + lastPart
	get := func(target string, headers ...string) string { return formatRequest("GET", target, "", headers...) }
	run := func(code string) string { return get("/", "X-Run: "+code) }
	seeking := `X-Run: $f = fopen('php://input', 'r'); foreach ([[9000, SEEK_SET], [-20, SEEK_CUR], [-5, SEEK_END], [-1, SEEK_SET], [9, SEEK_END], [0, SEEK_SET]] ` +
		`as $to) { $_GET[] = [fseek($f, ...$to), ftell($f), fread($f, 10), feof($f)]; }`
	return map[string]string{
		"curl":               get("/", "User-Agent: curl/8.5.0", "Accept: */*"),
		"curl -I":            formatRequest("HEAD", "/", ""),
		"curl -d":            formatRequest("POST", "/?a=query", "a=1&b[]=2&b[x]=3&c.d=4&e+f=%ff%zz&g", urlencoded),
		"curl -d nothing":    formatRequest("POST", "/", "", urlencoded, "Content-Length: 0"),
		"curl -X POST":       formatRequest("POST", "/", ""),
		"curl --json":        formatRequest("POST", "/", `{"a":1}`, "Content-Type: application/json"),
		"curl -T":            formatRequest("PUT", "/a.bin", buildNumberedText(200<<10)),
		"curl -T -":          formatRequest("PUT", "/", "", "Transfer-Encoding: chunked") + encodeChunked("abcdef", 4),
		"curl -F":            formatRequest("POST", "/", buildFormPart("name=\"f\"; filename=\"a.png\"\r\nContent-Type: image/png", "\x00\xff")+lastPart, multipart),
		"curl -u":            get("/", "Authorization: Basic dXNlcjpwYTpzcw=="),
		"no password":        get("/", "Authorization: basic dXNlcjo="),
		"broken basic":       get("/", "Authorization: Basic !"),
		"digest":             get("/", `Authorization: Digest username="a", nonce="b"`),
		"bearer":             get("/", "Authorization: Bearer a.b.c"),
		"browser form":       formatRequest("POST", "/", browserForm, multipart, "Origin: http://test", "Sec-Fetch-Mode: navigate"),
		"chunked form":       formatRequest("POST", "/", "", multipart, "Transfer-Encoding: chunked") + encodeChunked(browserForm, 5000),
		"unfinished form":    formatRequest("POST", "/", browserForm[:1000], multipart),
		"no boundary":        formatRequest("POST", "/", "a", "Content-Type: multipart/form-data"),
		"large file":         formatRequest("POST", "/", buildFormPart(`name="f"; filename="a"`, buildNumberedText(101<<10))+lastPart, multipart),
		"large form":         formatRequest("POST", "/", "a="+buildNumberedText(1<<20), urlencoded),
		"long form":          formatRequest("POST", "/", "a="+buildNumberedText(200<<10)+"&b=1", urlencoded),
		"form of one block":  formatRequest("POST", "/", "a="+buildNumberedText(16<<10-2), urlencoded),
		"seeks, 20 KiB":      formatRequest("POST", "/", buildNumberedText(20<<10), "Content-Type: text/plain", seeking),
		"seeks, 200 KiB":     formatRequest("POST", "/", buildNumberedText(200<<10), "Content-Type: text/plain", seeking),
		"abandoned form":     formatRequest("POST", "/", buildFormPart(`x="y"`, "a")+browserForm, multipart),
		"many variables":     formatRequest("POST", "/", strings.Repeat("a[]=1&", 1001), urlencoded),
		"form with charset":  formatRequest("POST", "/", "a=1", "Content-Type: Application/X-WWW-Form-Urlencoded; charset=UTF-8"),
		"form without type":  formatRequest("POST", "/", "a=1"),
		"form in a PATCH":    formatRequest("PATCH", "/", "a=1", urlencoded),
		"form in a GET":      formatRequest("GET", "/", "a=1", urlencoded),
		"WebDAV":             formatRequest("PROPFIND", "/a", "<a/>", "Depth: 1"),
		"unusual cookies":    get("/?a=query", `Cookie: a=1; a=2;b[x]=%20+;c.d="q";  e; =f; g==; h%20i=é; __Host-j=1; ..Host-k=2, l=3;`),
		"two cookie headers": get("/", "Cookie: a=1", "Cookie: b=2"),
		"repeated headers":   get("/", "X-List: a", "x-list: b"),
		"unusual headers":    get("/", "x-lower: \xff  b ", "X-Empty:", "X_Under: 1", "X.Dot: 1", "123: 1", "Proxy: http://127.0.0.1:1"),
		"unusual query":      get("/?a[=1&b[][c]=2&%00d=3&e=%00;f=é&+g=?&&h"),
		"empty query":        get("/?"),
		"fragment":           get("/a?b=1#c"),
		"encoded path":       get("/a%20b/%C3%A9%2F%3f+?c=%26"),
		"raw path":           get("/é/\"|"),
		"dots and slashes":   get("//a/./b/../c"),
		"above the root":     get("/../a"),
		"NUL in the path":    get("/a%00"),
		"script by name":     get("/app.php?a=1"),
		"path info":          get("/app.php/a%20b//c/../d.php/?e"),
		"path info of /":     get("/app.php/"),
		"absolute target":    get("http://test/a?b=1"),
		"host with a port":   "GET / HTTP/1.1\r\nHost: Example.COM:8080\r\n\r\n",
		"HTTP/1.0":           "GET /a HTTP/1.0\r\n\r\n",
		"HTTP/1.0 form":      "POST / HTTP/1.0\r\nConnection: keep-alive\r\n" + urlencoded + "\r\nContent-Length: 3\r\n\r\na=1",

		"status":              run(`http_response_code(404);`),
		"status line":         run(`header('HTTP/1.1 418 Short and stout');`),
		"status line, code":   run(`header('HTTP/1.1 404 Not Found'); http_response_code(403); error_clear_last();`), // PHP 8.5 warns
		"status header":       run(`header('Status: 410 Gone');`),
		"status line, header": run(`header('HTTP/1.1 404 Not Found'); header('Status: 410 Gone');`),
		"no content":          run(`http_response_code(204);`),
		"not modified":        run(`http_response_code(304);`),
		"redirect":            run(`header('Location: /there');`),
		"redirect of a POST":  formatRequest("POST", "/", "a", `X-Run: header('Location: http://test/there');`),
		"permanent redirect":  run(`header('Location: /there', true, 301);`),
		"created":             run(`http_response_code(201); header('Location: /new');`),
		"challenge":           run(`header('WWW-Authenticate: Basic realm="a"');`),
		"cookies set":         run(`setcookie('a', 'b c', ['path' => '/', 'samesite' => 'Lax']); setrawcookie('d', 'e'); setcookie('f', '');`),
		"headers set":         run(`header('A: 1'); header('a: 2'); header('B: 1'); header('B: 2', false); header('C: 1'); header_remove('C');`),
		"text type":           run(`header('Content-Type: text/plain');`),
		"no type":             run(`header('Content-Type:');`),
		"callback":            run(`header_register_callback(static fn () => header('Late: 1'));`),
		"exit":                run(`exit('bye');`),
		"uncaught throwable":  run(`throw new Exception('a');`),
		"fatal error":         run(`function twice(): void {} function twice(): void {}`),
		"headers, then fatal": run(`setcookie('a', 'b'); trigger_error('a', E_USER_ERROR);`),
		"typed, not modified": run(`header('Content-Type: image/png', true, 304);`),
		"finished early":      run(`echo 'early'; fastcgi_finish_request();`),
	}
}

// captureResponse returns the status, headers and script output as one map, without values that vary between runs.
func captureResponse(s *server, dir, request string) map[string]string {
	c := s.dial()
	defer c.Close()
	c.send(request)
	method, _, _ := strings.Cut(request, " ")
	r := c.read(method)
	seen := map[string]string{"status": fmt.Sprint(r.StatusCode)}
	if r.StatusCode == 400 {
		return seen // the server generates the error page
	}
	for name, values := range r.Header {
		seen["header "+name] = strings.Join(values, "\n")
	}
	var report map[string][]byte
	if json.Unmarshal([]byte(r.body), &report) != nil {
		seen["body"] = r.body
	}
	local := strings.NewReplacer(dir, "DIRECTORY", "'"+parsePort(s.address)+"'", "PORT", "'"+parsePort(c.LocalAddr().String())+"'", "CLIENT PORT")
	for name, value := range report {
		seen[name] = local.Replace(string(value))
	}
	for _, name := range []string{"header Date", "server REQUEST_TIME", "server REQUEST_TIME_FLOAT"} {
		if seen[name] != "" {
			seen[name] = "a time"
		}
	}
	// Framing headers are each server's choice, and the environment depends on how it was started.
	for _, name := range []string{"header Connection", "header Content-Length", "server USER", "server HOME"} {
		delete(seen, name)
	}
	for _, entry := range s.cmd.Env {
		name, _, _ := strings.Cut(entry, "=")
		delete(seen, "server "+name)
	}
	return seen
}

func TestRequestsAndResponsesMatchNginxWithFPM(t *testing.T) {
	runInBothModes(t, func(t *testing.T, m mode) {
		root, params := createTempDirectory(t, map[string]string{"app.php": classic.buildScript("", requestDumpApp)}), ""
		for name := range strings.FieldsSeq(nginxVariableParams) {
			params += fmt.Sprintf("fastcgi_param %s $%s;\n", strings.ToUpper(name), name)
		}
		reference := startNginx(t, fmt.Sprintf(nginxFastCGIConfig, root, startFPM(t, sharedINI).address, params))
		s := startServer(t, m.newAppOptions(requestDumpApp, serverOptions{ini: sharedINI}))

		requests := buildComparedRequests()
		for _, title := range slices.Sorted(maps.Keys(requests)) {
			request := requests[title]
			expected, got := captureResponse(reference, root, request), captureResponse(s, s.dir, request)
			names := maps.Clone(expected)
			maps.Copy(names, got)
			for _, name := range slices.Sorted(maps.Keys(names)) {
				if got[name] != expected[name] && !isIntended(title+": "+name+" = "+expected[name]) {
					t.Errorf("%s: %s is %.300q, and under nginx and php-fpm %.300q", title, name, got[name], expected[name])
				}
			}
		}
	})
}
