package main

import (
	"maps"
	"slices"
	"strconv"

	"rapira/phpembed"
)

// A cgiBuilder converts a request to the CGI variables that nginx would pass to php-fpm. Only the PHP goroutine uses it.
type cgiBuilder struct {
	*phpembed.Request
	cfg             *config
	staticVariables []staticVariable // set last, so that http.server_vars overrides the others
	name            []byte

	requestMethod, requestURI, queryString, serverProtocol, contentType, contentLength phpembed.Key
	scriptFilename, scriptName, pathInfo, phpSelf, documentURI                         phpembed.Key
	remoteAddr, remotePort, serverAddr, serverPort, requestScheme, https, httpHost     phpembed.Key
}

type staticVariable struct {
	key   phpembed.Key
	value string
}

func newCGIBuilder(cfg *config, paths release) *cgiBuilder {
	key := phpembed.InternKey
	b := &cgiBuilder{
		cfg:           cfg,
		requestMethod: key("REQUEST_METHOD"), requestURI: key("REQUEST_URI"), queryString: key("QUERY_STRING"),
		serverProtocol: key("SERVER_PROTOCOL"), contentType: key("CONTENT_TYPE"), contentLength: key("CONTENT_LENGTH"),
		scriptFilename: key("SCRIPT_FILENAME"), scriptName: key("SCRIPT_NAME"), pathInfo: key("PATH_INFO"),
		phpSelf: key("PHP_SELF"), documentURI: key("DOCUMENT_URI"),
		remoteAddr: key("REMOTE_ADDR"), remotePort: key("REMOTE_PORT"), serverAddr: key("SERVER_ADDR"),
		serverPort: key("SERVER_PORT"), requestScheme: key("REQUEST_SCHEME"), https: key("HTTPS"), httpHost: key("HTTP_HOST"),
	}
	static := map[string]string{
		"GATEWAY_INTERFACE": "CGI/1.1", "SERVER_SOFTWARE": "rapira/" + version,
		"SERVER_NAME": cfg.ServerName, "REDIRECT_STATUS": "200", "DOCUMENT_ROOT": paths.documentRoot(),
	}
	if cfg.ServerPort != 0 {
		static["SERVER_PORT"] = strconv.Itoa(cfg.ServerPort)
	}
	maps.Copy(static, cfg.ServerVars)
	// The request target may be copied four times, and the other headers twice.
	textSize := 5*maxHeaderBytes + maxBodyInMemory + 64<<10
	for _, name := range slices.Sorted(maps.Keys(static)) {
		b.staticVariables = append(b.staticVariables, staticVariable{key(name), static[name]})
		textSize += len(static[name]) + 1
	}
	b.Request = phpembed.NewRequest(textSize, maxHeaderCount+len(static)+32)
	return b
}

func (b *cgiBuilder) setVariable(key phpembed.Key, value string) phpembed.StringRef {
	text := b.CopyString(value)
	b.SetVariable(key, text)
	return text
}

// submitBoot gives a booting worker script the variables that do not depend on a request.
func (b *cgiBuilder) submitBoot() {
	b.Reset()
	b.setStaticVariables()
	b.Submit("", -1, 0)
}

func (b *cgiBuilder) setStaticVariables() {
	for _, v := range b.staticVariables {
		b.setVariable(v.key, v.value)
	}
}

// submitRequest passes r to PHP. A body that is not in r.buf is in bodyFD.
func (b *cgiBuilder) submitRequest(r *request, target route, addresses *connAddresses, bodyFD int) {
	b.Reset()
	b.setHeaderVariables(r)
	b.Method = b.setVariable(b.requestMethod, r.method)
	b.setVariable(b.requestURI, r.target)
	b.Query = b.setVariable(b.queryString, target.query)
	if r.http10 {
		b.setVariable(b.serverProtocol, "HTTP/1.0")
	} else {
		b.setVariable(b.serverProtocol, "HTTP/1.1")
	}
	if r.chunked || r.contentLength >= 0 {
		b.setVariable(b.contentLength, strconv.FormatInt(r.BodySize, 10))
	} else {
		b.setVariable(b.contentLength, "")
	}
	if b.ContentType != (phpembed.StringRef{}) {
		b.SetVariable(b.contentType, b.ContentType)
	} else {
		b.setVariable(b.contentType, "")
	}

	b.Script = b.setVariable(b.scriptFilename, target.script)
	self := b.setVariable(b.scriptName, target.scriptName)
	if target.pathInfo != "" {
		b.setVariable(b.pathInfo, target.pathInfo)
		self = b.CopyString(target.scriptName + target.pathInfo)
	}
	b.URI = self // Phar::webPhar takes the file name from this: with a query it would send the source
	b.SetVariable(b.phpSelf, self)
	b.SetVariable(b.documentURI, self)

	client := b.cfg.resolveClient(addresses, r)
	b.setVariable(b.remoteAddr, client.addr)
	b.setVariable(b.remotePort, addresses.remotePort)
	b.setVariable(b.serverAddr, addresses.serverAddr)
	scheme, port := "http", addresses.serverPort
	switch client.scheme {
	case "https":
		scheme, port = "https", "443"
		b.setVariable(b.https, "on")
	case "http":
		port = "80"
	}
	b.setVariable(b.requestScheme, scheme)
	b.setVariable(b.serverPort, port)
	b.setStaticVariables()
	b.Submit(unsafeString(r.body()), bodyFD, r.BodySize)
}

func (b *cgiBuilder) setHeaderVariables(r *request) {
	if r.host != "" {
		b.setVariable(b.httpHost, r.host)
	}
	for i, h := range r.headers {
		// HTTP_PROXY would be mistaken for the environment variable that configures HTTP clients.
		if h.name == "HOST" || h.name == "PROXY" || slices.ContainsFunc(r.headers[:i], h.hasSameName) {
			continue
		}
		value := b.CopyString(joinHeaderValues(h, r.headers[i+1:]))
		b.name = append(append(b.name[:0], "HTTP_"...), h.name...)
		for j, char := range b.name {
			if char == '-' {
				b.name[j] = '_'
			}
		}
		b.SetNamedVariable(unsafeString(b.name), value)
		switch h.name {
		case "CONTENT-TYPE":
			b.ContentType = value
		case "COOKIE":
			b.Cookie = value
		case "AUTHORIZATION":
			b.Authorization = value
		}
	}
}
