package main

import (
	"slices"
	"strings"
)

// isDenied reports whether urlPath matches http.deny. A front controller treats /index.php/admin as /admin, so both are tested.
func (rt *router) isDenied(urlPath string) bool {
	rest, hasScriptName := strings.CutPrefix(urlPath, rt.ScriptName)
	return slices.ContainsFunc(rt.site.Deny, func(pattern string) bool {
		return matchesPrefix(pattern, urlPath) || hasScriptName && matchesPrefix(pattern, rest)
	})
}

// isScriptAllowed applies http.scripts. A pattern that ends in .php must match all of scriptName,
// so that "/index.php" does not allow /index.php.old.php.
func (rt *router) isScriptAllowed(scriptName string) bool {
	return len(rt.site.Scripts) == 0 || slices.ContainsFunc(rt.site.Scripts, func(pattern string) bool {
		if !strings.HasSuffix(pattern, ".php") {
			return matchesPrefix(pattern, scriptName)
		}
		start, end, hasWildcard := strings.CutLast(pattern, "*")
		rest, hasEnd := strings.CutSuffix(scriptName, end)
		return pattern == scriptName || hasWildcard && hasEnd && matchesPrefix(start, rest)
	})
}

// matchesPrefix reports whether text starts with pattern, in which * matches any string.
func matchesPrefix(pattern, text string) bool {
	first, rest, _ := strings.Cut(pattern, "*")
	text, ok := strings.CutPrefix(text, first)
	for ok && rest != "" {
		var part string
		part, rest, _ = strings.Cut(rest, "*")
		_, text, ok = strings.Cut(text, part)
	}
	return ok
}

// hasPrivateName reports whether urlPath is a dotfile, is under a dot directory, or is one of Composer's files.
func hasPrivateName(urlPath string) bool {
	previous := ""
	for segment := range strings.SplitSeq(urlPath, "/") {
		if strings.HasPrefix(segment, ".") && segment != ".well-known" || equalFold(segment, "composer.json") ||
			equalFold(segment, "auth.json") || equalFold(previous, "vendor") && equalFold(segment, "composer") {
			return true
		}
		previous = segment
	}
	return false
}

// checkAccess returns the error status for the existing file at path, which is root followed by its URL path,
// or 0 if the file may be sent or run.
func (rt *router) checkAccess(root, path string) int {
	if urlPath := path[len(root):]; hasPrivateName(urlPath) || rt.isDenied(urlPath) {
		return statusNotFound
	}
	directory, _, _ := strings.CutLast(path, "/")
	return rt.checkDirectoryAccess(root, directory)
}

// checkDirectoryAccess returns 404 if the nearest decisive .htaccess, from directory up to root, denies all access.
// If one cannot be read, it returns that error's status.
func (rt *router) checkDirectoryAccess(root, directory string) int {
	status, isCached := rt.cache.directoryStatus[directory]
	if isCached {
		return status
	}
	switch verdict, err := readHtaccess(directory + "/.htaccess"); {
	case err != nil:
		return logOpenError(directory+"/.htaccess", err)
	case verdict == htaccessDenies:
		status = statusNotFound
	case verdict == htaccessInherits && len(directory) > len(root):
		parent, _, _ := strings.CutLast(directory, "/")
		if status = rt.checkDirectoryAccess(root, parent); status != 0 && status != statusNotFound {
			return status
		}
	}
	storeCacheEntry(&rt.cache.directoryStatus, directory, status)
	return status
}
