package main

import (
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// precompressedFormats are the siblings of a file that can be sent in its place, in order of preference.
var precompressedFormats = [...]struct{ encoding, suffix string }{{"br", ".br"}, {"zstd", ".zst"}, {"gzip", ".gz"}}

// An encodingSet has bit i set for precompressedFormats[i].
type encodingSet uint8

// selectEncoding returns the precompressed sibling of file that r accepts with the highest quality, and then
// closes file. If there is none, it returns file. path is the path of file, and starts with root.
func (rt *router) selectEncoding(r *request, root, path string, file staticFile) staticFile {
	available := rt.findEncodings(root, path)
	if available == 0 {
		return file
	}
	accepted := r.getHeaderList("ACCEPT-ENCODING")
	bestQuality := 0.0
	selected := file
	for i, format := range precompressedFormats {
		quality := getEncodingQuality(accepted, format.encoding)
		if available&(1<<i) == 0 || quality <= bestQuality {
			continue
		}
		sibling, err := openStaticFile(path+format.suffix, file.mimeType)
		switch {
		case err != nil:
		case isOlder(sibling.modified, file.modified):
			unix.Close(sibling.fd)
		default:
			unix.Close(selected.fd)
			selected, selected.encoding, bestQuality = sibling, format.encoding, quality
		}
	}
	selected.hasVariants = true
	return selected
}

// isOlder compares the mtime of a sibling with that of its source file. Some compressors copy only the whole seconds.
func isOlder(sibling, source time.Time) bool {
	return sibling.Before(source) && !sibling.Equal(source.Truncate(time.Second))
}

// findEncodings returns the formats in which the file at path has a sibling that http.deny does not match.
func (rt *router) findEncodings(root, path string) encodingSet {
	available, isCached := rt.cache.encodings[path]
	if !isCached {
		for i, format := range precompressedFormats {
			if sibling := path + format.suffix; statFileType(sibling) == unix.S_IFREG && !rt.isDenied(sibling[len(root):]) {
				available |= 1 << i
			}
		}
		storeCacheEntry(&rt.cache.encodings, path, available)
	}
	return available
}

// getEncodingQuality returns the q value of encoding in an Accept-Encoding list (RFC 9110, 12.5.3), or 0 if it is not acceptable.
func getEncodingQuality(list, encoding string) (wildcardQuality float64) {
	for item := range strings.SplitSeq(list, ",") {
		name, parameter, _ := strings.Cut(item, ";")
		quality := 1.0
		if _, value, found := strings.Cut(parameter, "="); found {
			quality, _ = strconv.ParseFloat(trimOWS(value), 64)
		}
		if name = trimOWS(name); equalFold(name, encoding) {
			return quality
		} else if name == "*" {
			wildcardQuality = quality
		}
	}
	return wildcardQuality
}
