package main

import (
	"bufio"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"
)

func formatRecord(h logHandler, level slog.Level, message string, args ...any) string {
	r := slog.NewRecord(time.Date(2027, 1, 4, 10, 12, 34, 567890123, time.FixedZone("", 3600)), level, message, 0)
	r.Add(args...)
	h.target = "php"
	return string(h.appendRecord(nil, r))
}

func TestLogRecordFormats(t *testing.T) {
	args := []any{"n", 1, "error", errors.New("no file"), "wait", time.Second, "level", "", "list", jsontext.Value("[1,2]")}
	for expected, got := range map[string]string{
		`2027-01-04T09:12:34.567890Z ERROR php: é "a"\nb n=1 error="no file" wait=1s level="" list=[1,2]`: formatRecord(
			logHandler{}, slog.LevelError, "é \"a\"\nb", args...),
		`{"timestamp":"2027-01-04T09:12:34.567890Z","level":"TRACE","target":"php","message":"a\nb",` +
			`"n":1,"error":"no file","wait":"1s","context.level":"","list":[1,2]}`: formatRecord(logHandler{json: true}, levelTrace, "a\nb", args...),
		"2027-01-04T09:12:34.567890Z \x1b[33mWARN\x1b[0m php: a": formatRecord(logHandler{color: true}, slog.LevelWarn, "a"),
	} {
		if got != expected {
			t.Errorf("got      %s\nexpected %s", got, expected)
		}
	}
}

func TestLogRecordIsOnePrintableLine(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 10))
	randomText := func() string {
		return joinRandom(random, 5, "a", "é", " ", "=", `"`, `\`, "\n", "\r", "\x00", "\x1b[2J", "\xff", "\xc2", "\u0085", "\u2028", "\u202e",
			"\x7f", "\u009b", "\U000e0001", "😀", "message")
	}
	isPrintable := func(line string) bool {
		return utf8.ValidString(line) && !strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) })
	}
	for range 5000 {
		message, key, value := randomText(), randomText(), randomText()
		plain := formatRecord(logHandler{}, slog.LevelInfo, message, key, value)
		if !isPrintable(plain) {
			t.Fatalf("the plain form is %q", plain)
		}
		line := formatRecord(logHandler{json: true}, slog.LevelInfo, message, key, value)
		var record map[string]string
		err := json.Unmarshal([]byte(line), &record)
		if err != nil || !isPrintable(line) || len(record) != 5 || record["message"] != string([]rune(message)) {
			t.Fatalf("the JSON form of %q is %q: %v", message, line, err)
		}
	}
}

func TestLogLevelUsesLongestPrefix(t *testing.T) {
	cfg := logConfig{Level: slog.LevelError, Targets: map[string]slog.Level{"a": slog.LevelInfo, "acc": slog.LevelDebug, "php2": levelTrace}}
	for target, expected := range map[string]slog.Level{"app": slog.LevelInfo, "access": slog.LevelDebug, "php": slog.LevelError} {
		h := logHandler{level: cfg.lookupLevel(target)}
		if !h.Enabled(t.Context(), expected) || h.Enabled(t.Context(), expected-1) {
			t.Errorf("%s is at %v, expected %v", target, h.level, expected)
		}
	}
}

func TestErrorLogLimiterSuppressesRepeats(t *testing.T) {
	log := captureHTTPLog(t)
	var e errorLogLimiter
	for _, err := range []error{nil, os.ErrClosed, os.ErrClosed, nil, os.ErrClosed} {
		e.logOnce(err, "failure")
	}
	if strings.Count(log.String(), "failure") != 2 {
		t.Errorf("two series of errors logged %q", log)
	}
}

func TestLogWriterCountsDroppedRecords(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	w := newLogWriter(int(writer.Fd()))
	const records = 2000
	for n := range records { // far more than the pipe and the queue hold
		w.enqueueLine(fmt.Appendf(nil, "%d %1000s\n", n, "end"))
		w.flushEntries()
	}
	if w.resetDroppedCount() != 0 {
		t.Error("resetDroppedCount returned a count while the reader was stalled")
	}

	go func() {
		done := make(chan struct{})
		w.queue <- logEntry{done: done}
		<-done
		writer.Close()
	}()
	written := 0
	for lines := bufio.NewScanner(reader); lines.Scan(); written++ {
		if lines.Text() != fmt.Sprintf("%d %1000s", written, "end") {
			t.Fatalf("record %d is %q", written, lines.Text())
		}
	}
	if dropped := int(w.resetDroppedCount()); dropped == 0 || written+dropped != records {
		t.Errorf("of %d records, %d were written and %d counted as dropped", records, written, dropped)
	}
}
