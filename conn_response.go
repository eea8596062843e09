package main

import (
	"context"
	"log/slog"
	"strconv"
)

// beginHeaders appends the status line and the Date header.
func (t *connTable) beginHeaders(out []byte, status int) []byte {
	return t.date.appendDate(appendStatusLine(out, status, ""), t.now)
}

// finishHeaders decides whether c stays open after this response, and ends the header section accordingly.
func (t *connTable) finishHeaders(out []byte, c *conn) []byte {
	c.closeAfterResponse = c.closeAfterResponse || c.req.closeRequested || t.isPoolStopping() && len(c.req.pipelinedBytes()) == 0
	if c.closeAfterResponse {
		out = appendHeader(out, "Connection", "close")
	} else if c.req.http10 {
		out = appendHeader(out, "Connection", "keep-alive")
	}
	return append(out, "\r\n"...)
}

// rejectRequest responds to a request that cannot be framed or read to its end, and then closes c.
func (t *connTable) rejectRequest(c *conn, status int) {
	c.closeAfterResponse, c.dispatchedAt = true, t.now
	t.sendStatus(c, status, "")
}

// sendStatus sends a response whose body is its status text. location is the Location header, or empty.
func (t *connTable) sendStatus(c *conn, status int, location string) {
	body := strconv.Itoa(status) + " " + reasonPhrases[status] + "\n"
	out := t.beginHeaders(nil, status)
	if location != "" {
		out = appendHeader(out, "Location", location)
	}
	if status == statusMethodNotAllowed {
		out = appendHeader(out, "Allow", "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS")
	}
	out = appendHeader(out, "Content-Type", "text/plain")
	out = t.finishHeaders(appendContentLength(out, int64(len(body))), c)
	if c.req.method == "HEAD" {
		body = ""
	}
	t.recordResponse(c, status, int64(len(body)))
	t.writeOutput(c, append(out, body...), false)
	t.endResponse(c)
}

// recordResponse counts a response in the scoreboard, and writes its access log entry.
func (t *connTable) recordResponse(c *conn, status int, bodySize int64) {
	t.entry.handled.Add(1)
	if status >= 500 {
		t.entry.errors.Add(1)
	}
	t.entry.responses.countResponse(status, t.now.sub(c.dispatchedAt))
	if !logs.accessEnabled {
		return
	}
	milliseconds := float64(readMonotonicClock().sub(c.dispatchedAt).Microseconds()) / 1000
	logs.access.LogAttrs(context.Background(), slog.LevelDebug, "request",
		slog.String("client", t.cfg.resolveClient(c.getAddresses(t.cfg), c.req).addr),
		slog.String("method", c.req.method), slog.String("uri", c.req.target),
		slog.Int("status", status), slog.Int64("bytes", bodySize), slog.Float64("ms", milliseconds),
		slog.String("host", c.req.host), slog.String("referer", c.req.getHeader("REFERER")), slog.String("user_agent", c.req.getHeader("USER-AGENT")))
}
