package phpembed

// #include "phpembed.h"
import "C"

import (
	"bytes"
	"encoding/json/jsontext"
	"log/slog"
)

// LevelTrace is the most verbose log level, which slog does not define.
const LevelTrace = slog.LevelDebug - 4

var slogLevels = [...]slog.Level{
	C.RAPIRA_LEVEL_ERROR: slog.LevelError,
	C.RAPIRA_LEVEL_WARN:  slog.LevelWarn,
	C.RAPIRA_LEVEL_INFO:  slog.LevelInfo,
	C.RAPIRA_LEVEL_DEBUG: slog.LevelDebug,
	C.RAPIRA_LEVEL_TRACE: LevelTrace,
}

// A Record is a log record from PHP.
type Record struct {
	Level   slog.Level
	FromApp bool // through Rapira\log
	Message string
	Context []slog.Attr
}

// ParseRecord decodes the format of hook_log.c: a level byte, a source byte, the context as JSON, LF, and the text. It
// accepts any input, because the master receives records from unprivileged children.
func ParseRecord(packed []byte) Record {
	if len(packed) < 2 {
		return Record{Level: slog.LevelError}
	}
	context, text, _ := bytes.Cut(packed[2:], []byte("\n"))
	return Record{
		Level:   slogLevels[min(packed[0], C.RAPIRA_LEVEL_TRACE)],
		FromApp: packed[1] != 0,
		Message: string(bytes.TrimRight(text, "\r\n")),
		Context: parseContext(context),
	}
}

// parseContext returns one attribute per key, in order. A list or a truncated object becomes a single attribute.
func parseContext(context jsontext.Value) []slog.Attr {
	if len(context) == 0 {
		return nil
	}
	duplicates := jsontext.AllowDuplicateNames(true) // UTF-8 substitution can make two keys equal
	if !context.IsValid(duplicates) {
		return []slog.Attr{slog.String("context", string(context))}
	}
	if context.Kind() != '{' {
		return []slog.Attr{slog.Any("context", context)}
	}
	var attrs []slog.Attr
	decoder := jsontext.NewDecoder(bytes.NewReader(context), duplicates)
	for decoder.ReadToken(); decoder.PeekKind() == '"'; {
		key, _ := decoder.ReadToken()
		if name := key.String(); decoder.PeekKind() == '"' {
			text, _ := decoder.ReadToken()
			attrs = append(attrs, slog.String(name, text.String()))
		} else {
			value, _ := decoder.ReadValue()
			attrs = append(attrs, slog.Any(name, value.Clone()))
		}
	}
	return attrs
}
