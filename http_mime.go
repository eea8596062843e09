package main

// defaultMIMETypes is the allowlist of extensions that are served from disk. It excludes source code, archives, dumps
// and backups, and ts, which is TypeScript more often than it is video.
var defaultMIMETypes = map[string]string{
	"css": "text/css", "js": "text/javascript", "mjs": "text/javascript", "map": "application/json",
	"html": "text/html", "htm": "text/html", "txt": "text/plain", "csv": "text/csv", "vtt": "text/vtt", "ics": "text/calendar",

	"json": "application/json", "webmanifest": "application/manifest+json", "xml": "text/xml", "xsl": "text/xml",
	"rss": "application/rss+xml", "atom": "application/atom+xml", "wasm": "application/wasm",
	"xhtml": "application/xhtml+xml", "jsonld": "application/ld+json", "srt": "application/x-subrip",

	"png": "image/png", "apng": "image/apng", "jpg": "image/jpeg", "jpeg": "image/jpeg", "gif": "image/gif",
	"webp": "image/webp", "avif": "image/avif", "heic": "image/heic", "jxl": "image/jxl", "svg": "image/svg+xml",
	"ico": "image/x-icon", "bmp": "image/bmp", "tif": "image/tiff", "tiff": "image/tiff", "svgz": "image/svg+xml",
	"heif": "image/heif", "cur": "image/x-icon",

	"woff": "font/woff", "woff2": "font/woff2", "ttf": "font/ttf", "otf": "font/otf", "eot": "application/vnd.ms-fontobject",

	"mp3": "audio/mpeg", "m4a": "audio/mp4", "aac": "audio/aac", "ogg": "audio/ogg", "oga": "audio/ogg",
	"opus": "audio/ogg", "wav": "audio/wav", "flac": "audio/flac",
	"mp4": "video/mp4", "m4v": "video/mp4", "webm": "video/webm", "ogv": "video/ogg", "mov": "video/quicktime",
	"mkv": "video/x-matroska", "avi": "video/x-msvideo", "mpg": "video/mpeg", "mpeg": "video/mpeg", "wmv": "video/x-ms-wmv",
	"3gp": "video/3gpp", "mka": "audio/x-matroska", "weba": "audio/webm", "mid": "audio/midi", "midi": "audio/midi",
	"m3u8": "application/vnd.apple.mpegurl", "mpd": "application/dash+xml", "m4s": "video/iso.segment",
	"glb": "model/gltf-binary", "gltf": "model/gltf+json",

	"gpx": "application/gpx+xml", "geojson": "application/geo+json", "topojson": "application/json",
	"kml": "application/vnd.google-earth.kml+xml", "kmz": "application/vnd.google-earth.kmz",
	"mvt": "application/vnd.mapbox-vector-tile", "pmtiles": "application/vnd.pmtiles",

	"pdf": "application/pdf", "epub": "application/epub+zip", "rtf": "application/rtf",
	"doc": "application/msword", "xls": "application/vnd.ms-excel", "ppt": "application/vnd.ms-powerpoint",
	"docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
	"xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
	"pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
	"odt":  "application/vnd.oasis.opendocument.text",
	"ods":  "application/vnd.oasis.opendocument.spreadsheet",
	"odp":  "application/vnd.oasis.opendocument.presentation",
}
