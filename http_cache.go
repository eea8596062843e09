package main

import (
	"strings"
	"time"
)

const (
	lookupCacheTTL        = time.Second
	maxLookupCacheEntries = 1024 // of each map
)

// A lookupCache holds the results of file system lookups that each request for a file would otherwise repeat.
// Its keys are paths that exist.
type lookupCache struct {
	expiresAt       monotonicTime
	directoryStatus map[string]int         // see checkDirectoryAccess
	encodings       map[string]encodingSet // see findEncodings
}

// expireEntries empties the cache once per lookupCacheTTL.
func (c *lookupCache) expireEntries(now monotonicTime) {
	if now >= c.expiresAt {
		c.expiresAt = now.add(lookupCacheTTL)
		clear(c.directoryStatus)
		clear(c.encodings)
	}
}

// storeCacheEntry adds an entry unless the map is full. It copies key, which may point into a request's buffer.
func storeCacheEntry[V any](entries *map[string]V, key string, value V) {
	if *entries == nil {
		*entries = map[string]V{}
	}
	if len(*entries) < maxLookupCacheEntries {
		(*entries)[strings.Clone(key)] = value
	}
}
