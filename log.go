package main

import (
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

// logs has a logger for each target.
var logs struct {
	rapira, master, http, php, app, access *slog.Logger
	accessEnabled                          bool
	writer                                 *logWriter
}

// levelTrace is the level below slog.LevelDebug.
const levelTrace = phpembed.LevelTrace

// A logConfig holds the [log] table of the configuration.
type logConfig struct {
	JSON    bool
	Level   slog.Level
	Targets map[string]slog.Level // by prefix of the target's name
}

const timeLayout = "2006-01-02T15:04:05.000000Z"

func startLogging(cfg logConfig) {
	logs.writer = newLogWriter(unix.Stderr)
	color := isTerminal(unix.Stderr) && os.Getenv("NO_COLOR") == ""
	newLogger := func(target string) *slog.Logger {
		return slog.New(&logHandler{target, cfg.lookupLevel(target), cfg.JSON, color, logs.writer})
	}
	logs.rapira, logs.master, logs.http = newLogger("rapira"), newLogger("master"), newLogger("http")
	logs.php, logs.app, logs.access = newLogger("php"), newLogger("app"), newLogger("access")
	logs.accessEnabled = cfg.lookupLevel("access") <= slog.LevelDebug
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

// lookupLevel returns the level of the longest prefix of target in Targets, or else Level.
func (cfg logConfig) lookupLevel(target string) slog.Level {
	for n := len(target); n > 0; n-- {
		if level, ok := cfg.Targets[target[:n]]; ok {
			return level
		}
	}
	return cfg.Level
}

// logPHP logs a record that the C code has serialized.
func logPHP(packed []byte) {
	r := phpembed.ParseRecord(packed)
	logger := logs.php
	if r.FromApp {
		logger = logs.app
	}
	logger.LogAttrs(context.Background(), r.Level, r.Message, r.Context...)
}

// An errorLogLimiter logs the first of a series of consecutive errors. A nil error ends the series.
type errorLogLimiter struct{ logged bool }

func (e *errorLogLimiter) logOnce(err error, message string, args ...any) {
	if err != nil && !e.logged {
		logs.http.Error(message, append(args, "error", err)...)
	}
	e.logged = err != nil
}

// A logHandler formats each record as one line, escaping its text.
type logHandler struct {
	target      string
	level       slog.Level
	json, color bool
	writer      *logWriter
}

func (h *logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

// WithAttrs and WithGroup are never called: no logger is derived from another.
func (h *logHandler) WithAttrs([]slog.Attr) slog.Handler { panic("logHandler.WithAttrs") }
func (h *logHandler) WithGroup(string) slog.Handler      { panic("logHandler.WithGroup") }

func (h *logHandler) Handle(_ context.Context, r slog.Record) error {
	line := make([]byte, 0, 256)
	h.writer.enqueueLine(append(h.appendRecord(line, r), '\n'))
	if r.Level >= slog.LevelInfo {
		h.writer.flushEntries() // so that the last record before a crash is not lost
	}
	if dropped := h.writer.resetDroppedCount(); dropped > 0 {
		logs.rapira.Error("log records were dropped while stderr was not being read", "count", dropped)
	}
	return nil
}

func (h *logHandler) appendRecord(line []byte, r slog.Record) []byte {
	level := r.Level.String()
	if r.Level == levelTrace {
		level = "TRACE"
	}
	if h.json {
		line = r.Time.UTC().AppendFormat(append(line, `{"timestamp":"`...), timeLayout)
		line = appendJSON(append(line, `","level":"`+level+`","target":"`+h.target+`","message":`...), r.Message)
		for a := range r.Attrs {
			if slices.Contains([]string{"timestamp", "level", "target", "message"}, a.Key) {
				a.Key = "context." + a.Key // an application's key must not duplicate a built-in one
			}
			line = appendJSON(append(appendJSON(append(line, ','), a.Key), ':'), toJSONValue(a.Value))
		}
		return append(line, '}')
	}

	if h.color {
		level = "\x1b[" + levelColors[r.Level] + "m" + level + "\x1b[0m"
	}
	line = r.Time.UTC().AppendFormat(line, timeLayout)
	line = appendEscaped(append(line, " "+level+" "+h.target+": "...), r.Message)
	for a := range r.Attrs {
		line = append(appendLogfmtValue(append(line, ' '), a.Key), '=')
		line = appendLogfmtValue(line, a.Value.String())
	}
	return line
}

var levelColors = map[slog.Level]string{
	slog.LevelError: "31", slog.LevelWarn: "33", slog.LevelInfo: "32", slog.LevelDebug: "34", levelTrace: "35",
}

// toJSONValue converts errors and Stringers, such as durations, to strings, which json.Marshal does not.
func toJSONValue(v slog.Value) any {
	switch value := v.Any().(type) {
	case jsontext.Value: // a Stringer, but already JSON
		return value
	case error, fmt.Stringer:
		return fmt.Sprint(value)
	default:
		return value
	}
}

// appendJSON escapes more than JSON requires: some consumers treat U+0085 as a line break, and U+009B starts a terminal escape sequence.
func appendJSON(line []byte, value any) []byte {
	encoded, _ := json.Marshal(value)
	for _, r := range string(encoded) {
		if !isUnprintable(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	return line
}

// appendEscaped escapes unprintable characters, which include line breaks and terminal control codes.
func appendEscaped(line []byte, text string) []byte {
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if isUnprintable(r) {
			quoted := strconv.Quote(text[:size])
			line = append(line, quoted[1:len(quoted)-1]...)
		} else {
			line = append(line, text[:size]...)
		}
		text = text[size:]
	}
	return line
}

func appendLogfmtValue(line []byte, word string) []byte {
	if word == "" || strings.ContainsAny(word, ` "=`) || strings.ContainsFunc(word, isUnprintable) {
		return strconv.AppendQuote(line, word)
	}
	return append(line, word...)
}

func isUnprintable(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }

// exit flushes the log and exits the process.
func exit(status int) {
	if logs.writer != nil {
		logs.writer.flushEntries()
	}
	os.Exit(status)
}
