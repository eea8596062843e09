package main

import (
	"net/url"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// A router maps URLs to the files of one release. It is not safe for concurrent use.
type router struct {
	release
	site             *siteConfig
	newestRoot       string // the configured root, whose symlinks lead to the newest release
	cache            lookupCache
	loggedExtensions map[string]bool // see checkUnlistedFile
}

func newRouter(cfg *config, rel release) router {
	rt := router{release: rel, site: &cfg.siteConfig, newestRoot: cfg.Root, loggedExtensions: map[string]bool{}}
	if rel.IsDirectory {
		rt.newestRoot = cfg.Entrypoint
	}
	return rt
}

// A route is the result of routing: an error status, a redirect, an open static file or a script.
type route struct {
	status   int
	location string
	file     staticFile

	script     string // the script's file system path
	scriptName string // the script's URL path
	pathInfo   string
	query      string // the client's, after that of a rewrite rule
	routePaths
}

// routePaths are the decoded URL paths that the patterns of http.headers are matched against.
type routePaths struct {
	requestPath string // the client's
	targetPath  string // after a rewrite; for a static file, the file's own
}

// resolveRoute maps a request to a route. If the route has an open file, the caller must close it.
func (rt *router) resolveRoute(r *request, now monotonicTime) route {
	rawPath, query := r.splitTarget()
	requestPath, ok := cleanPath(rawPath)
	switch {
	case !ok:
		return route{status: statusBadRequest}
	case r.method == "TRACE" || r.method == "CONNECT":
		return route{status: statusMethodNotAllowed}
	}
	rt.cache.expireEntries(now)

	targetPath := requestPath
	to, found := rt.lookupPath(r, requestPath)
	if !found {
		if target, status := rt.findRewrite(requestPath, query); target != "" {
			rawPath, query, _ = strings.Cut(target, "?")
			targetPath, ok = cleanPath(rawPath)
			switch {
			case len(target) > maxHeaderBytes:
				return route{status: statusURITooLong}
			case !ok && status == 0 || hasDotSegment(rawPath): // a group has formed a .. segment with the text around it
				return route{status: statusBadRequest}
			case status != 0:
				return route{status: status, location: target}
			}
			to, found = rt.lookupPath(r, targetPath)
		}
	}
	if !found && to.status == 0 {
		to = rt.resolveFallback()
	}
	if to.location != "" {
		to.location = appendQuery(to.location, query)
	}
	if !to.file.isOpen() {
		to.targetPath = targetPath
	}
	to.requestPath, to.query = requestPath, query
	return to
}

// lookupPath returns the route for the script, file or directory index that urlPath names, or for a denied path.
// If urlPath names none, found is false, and the route has status 404 if the fallback script must not run.
func (rt *router) lookupPath(r *request, urlPath string) (to route, found bool) {
	if rt.isDenied(urlPath) {
		return route{status: statusNotFound}, true
	}
	if rt.IsDirectory {
		if to, found = rt.findScript(urlPath); found || to.status != 0 {
			return to, found
		}
	} else if rest, ok := strings.CutPrefix(urlPath, rt.ScriptName); ok && (rest == "" || rest[0] == '/') {
		return route{script: rt.Script, scriptName: rt.ScriptName, pathInfo: rest}, true
	}
	if rt.Root == "" {
		return to, false
	}
	if hasPrivateName(urlPath) && statFileType(rt.Root+urlPath) != 0 {
		return route{status: statusNotFound}, true
	}
	if r.isRead() {
		if to, found = rt.findFile(r, urlPath); found {
			return to, true
		}
	}
	return rt.findIndex(r, urlPath)
}

// resolveFallback returns the route for a path that names nothing: the entry script, or the root's index.php.
func (rt *router) resolveFallback() route {
	if !rt.IsDirectory {
		return route{script: rt.Script, scriptName: rt.ScriptName}
	}
	to, _ := rt.findScript("/index.php")
	if to.script == "" && to.status == 0 { // index.php is a directory
		to.status = statusNotFound
	}
	return to
}

// findScript resolves a path with a segment that ends in .php. The remainder is PATH_INFO. Its results are those of lookupPath.
func (rt *router) findScript(urlPath string) (to route, found bool) {
	for end := 0; ; {
		i := strings.Index(urlPath[end:], ".php")
		if i < 0 {
			return route{}, false
		}
		end += i + len(".php")
		if end < len(urlPath) && urlPath[end] != '/' {
			continue
		}
		switch script := rt.Root + urlPath[:end]; statFileType(script) {
		case unix.S_IFREG:
			return rt.routeToScript(script, urlPath[end:])
		case unix.S_IFDIR:
		default:
			return route{status: statusNotFound}, false
		}
	}
}

// routeToScript applies the access rules to an existing script. One that http.scripts excludes counts as missing.
func (rt *router) routeToScript(script, pathInfo string) (to route, found bool) {
	scriptName := script[len(rt.Root):]
	if !rt.isScriptAllowed(scriptName) {
		return route{status: statusNotFound}, false
	}
	if status := rt.checkAccess(rt.Root, script); status != 0 {
		return route{status: status}, true
	}
	return route{script: script, scriptName: scriptName, pathInfo: pathInfo}, true
}

// findIndex resolves a path that names a directory with an index.php or an index.html. Its results are those of lookupPath.
func (rt *router) findIndex(r *request, urlPath string) (to route, found bool) {
	directory, hasSlash := strings.CutSuffix(urlPath, "/")
	switch {
	case !rt.IsDirectory && (!hasSlash || directory == "" || strings.HasPrefix(rt.ScriptName, urlPath)):
		return to, false // a front controller is the index of its own directories, and most of its routes cost no system call
	case !hasSlash && statFileType(rt.Root+directory) != unix.S_IFDIR:
		return to, false
	case rt.IsDirectory && statFileType(rt.Root+directory+"/index.php") == unix.S_IFREG:
		to, found = rt.routeToScript(rt.Root+directory+"/index.php", "")
	case r.isRead():
		to, found = rt.findFile(r, directory+"/index.html")
	}
	if !found || hasSlash || to.status != 0 {
		return to, found
	}
	if to.file.isOpen() {
		unix.Close(to.file.fd)
	}
	// Location uses the normalized path, because the raw path may start with // and would then name another host.
	return route{status: statusMovedPermanently, location: escapePath(urlPath + "/")}, true
}

// cleanPath percent-decodes raw and normalizes dot segments and repeated slashes, keeping a trailing slash.
// It fails on an invalid escape, on NUL, and on a path that traverses above the root.
func cleanPath(raw string) (string, bool) {
	if !strings.Contains(raw, "%") && !strings.Contains(raw, "//") && !strings.Contains(raw, "/.") {
		return raw, true
	}
	decoded, err := url.PathUnescape(raw)
	if err != nil || strings.Contains(decoded, "\x00") {
		return "", false
	}
	cleaned := path.Clean("." + decoded) // a relative path keeps the .. that it cannot resolve
	if cleaned == ".." || strings.HasPrefix(cleaned, "../") {
		return "", false
	}
	if cleaned == "." {
		return "/", true
	}
	if _, last, _ := strings.CutLast(decoded, "/"); last == "" || last == "." || last == ".." {
		cleaned += "/"
	}
	return "/" + cleaned, true
}
