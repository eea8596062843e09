package main

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	fileOpenFlags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY // opening a FIFO must not block

	maxLoggedExtensions = 64
)

// A staticFile is an open regular file that is to be sent. Whoever receives it closes fd.
type staticFile struct {
	fd          int
	size        int64
	modified    time.Time
	mimeType    string // empty in the zero value, which stands for no file
	encoding    string // the value of Content-Encoding, or empty
	hasVariants bool   // the response depends on Accept-Encoding
}

func (f staticFile) isOpen() bool { return f.mimeType != "" }

// openStaticFile opens the regular file at path. For any other file type, it returns ENOENT.
func openStaticFile(path, mimeType string) (staticFile, error) {
	fd, err := unix.Open(path, fileOpenFlags, 0)
	if err != nil {
		return staticFile{}, err
	}
	return newStaticFile(fd, mimeType)
}

// newStaticFile takes ownership of fd.
func newStaticFile(fd int, mimeType string) (staticFile, error) {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		unix.Close(fd)
		return staticFile{}, unix.ENOENT
	}
	return staticFile{fd: fd, size: stat.Size, modified: time.Unix(stat.Mtim.Unix()).UTC(), mimeType: mimeType}, nil
}

func statFileType(path string) uint32 {
	var stat unix.Stat_t
	unix.Stat(path, &stat)
	return stat.Mode & unix.S_IFMT
}

func isMissingFileError(err error) bool {
	return err == unix.ENOENT || err == unix.ENOTDIR || err == unix.ENAMETOOLONG || err == unix.ELOOP || err == unix.ENXIO
}

// logOpenError logs that the existing file at path cannot be read, and returns the status of the response.
func logOpenError(path string, err error) int {
	logs.http.Error("cannot open a static file", "file", path, "error", err)
	if errors.Is(err, fs.ErrPermission) {
		return statusForbidden
	}
	return statusInternalServerError
}

// findFile resolves urlPath to a static file. If the file is not in this worker's release, it tries the newest one:
// during a reload, a page from a new worker refers to assets that an old worker may be asked for.
func (rt *router) findFile(r *request, urlPath string) (route, bool) {
	ext := strings.ToLower(strings.TrimPrefix(path.Ext(urlPath), "."))
	mimeType := rt.lookupMIMEType(urlPath, ext)
	if mimeType == "" {
		return rt.checkUnlistedFile(urlPath, ext)
	}
	root, filePath := rt.Root, rt.Root+urlPath
	file, err := openStaticFile(filePath, mimeType)
	if isMissingFileError(err) && rt.newestRoot != rt.Root {
		root, filePath = rt.newestRoot, rt.newestRoot+urlPath
		file, err = openStaticFile(filePath, mimeType)
	}
	if isMissingFileError(err) {
		return route{}, false
	}
	status := rt.checkAccess(root, filePath)
	switch {
	case status == 0 && err != nil:
		return route{status: logOpenError(filePath, err)}, true
	case status != 0:
		if file.isOpen() {
			unix.Close(file.fd)
		}
		return route{status: status}, true
	case ext == "svgz":
		file.encoding = "gzip"
	default:
		file = rt.selectEncoding(r, root, filePath, file)
	}
	return route{file: file, targetPath: urlPath}, true
}

// lookupMIMEType returns "" for a file that is not served.
func (rt *router) lookupMIMEType(urlPath, ext string) string {
	if ext == "" {
		if strings.HasPrefix(urlPath, "/.well-known/") && !strings.HasSuffix(urlPath, "/") {
			return "text/plain"
		}
		return ""
	}
	if mimeType, ok := rt.site.MIMETypes[ext]; ok {
		return mimeType
	}
	return defaultMIMETypes[ext]
}

// checkUnlistedFile handles a path whose extension has no MIME type. The application gets the request unless
// it names a private file. If it names a public one, the operator may have meant to serve it, so that is logged.
func (rt *router) checkUnlistedFile(urlPath, ext string) (route, bool) {
	if ext == "" || isPHPExtension(ext) || statFileType(rt.Root+urlPath) != unix.S_IFREG {
		return route{}, false
	}
	if status := rt.checkAccess(rt.Root, rt.Root+urlPath); status != 0 {
		return route{status: status}, true
	}
	if !rt.loggedExtensions[ext] && len(rt.loggedExtensions) < maxLoggedExtensions {
		rt.loggedExtensions[strings.Clone(ext)] = true
		logs.http.Error("a file is not served because its extension is not in http.types", "extension", ext, "file", rt.Root+urlPath)
	}
	return route{}, false
}

// openSendfile opens the file that a script names in X-Sendfile, which must be under root after symlinks are resolved.
// A relative name starts at root. On failure, it logs the reason and returns an error status.
func openSendfile(root, name string) (file staticFile, status int) {
	if !filepath.IsAbs(name) {
		name = root + "/" + name
	}
	resolved, err := filepath.EvalSymlinks(name)
	if err != nil {
		resolved = filepath.Clean(name) // so that the status does not show whether a file outside root exists
		_, err = filepath.EvalSymlinks(resolved)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		resolved = pathErr.Path // the first missing component, with the symlinks before it resolved
	}
	fd, err := -1, error(unix.ELOOP)
	if relative, _ := filepath.Rel(root, resolved); filepath.IsLocal(relative) {
		// RESOLVE_NO_SYMLINKS fails with ELOOP if a symlink has appeared since EvalSymlinks.
		fd, err = unix.Openat2(unix.AT_FDCWD, resolved, &unix.OpenHow{Flags: fileOpenFlags, Resolve: unix.RESOLVE_NO_SYMLINKS})
	}
	if err == nil {
		file, err = newStaticFile(fd, "application/octet-stream")
	}
	switch {
	case err == nil:
		return file, 0
	case err == unix.ELOOP:
		logs.http.Error("X-Sendfile names a file outside http.sendfile_root", "file", name, "root", root)
		return file, statusInternalServerError
	case isMissingFileError(err):
		logs.http.Error("X-Sendfile names a file that does not exist", "file", name)
		return file, statusNotFound
	}
	return file, logOpenError(name, err)
}
