package main

import (
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

const (
	// A body of up to this size is copied after its header section, so that both go out in one write.
	maxCopiedBody = 64 << 10
	// How long to wait for socket space before spooling, in milliseconds. A local client frees it sooner than spooling would take.
	spoolAvoidanceTimeout = 1

	// See isEndlessStream.
	minStreamDuration = time.Second
	maxExcessFlushes  = 100
	minStreamFlushes  = 10
)

// A responseState describes the response that PHP is generating.
type responseState struct {
	conn          *conn // nil after the response has ended or failed
	status        int   // 0 until the header section is encoded
	paths         routePaths
	isHeadRequest bool
	chunked       bool
	length        int64 // of the body, as the header section declares it; -1 if unknown
	sentBytes     int64

	discardCount   int // flushes that reached no client
	firstDiscardAt monotonicTime
}

// A responseEncoder frames PHP's output as an HTTP response. worker.mu guards it,
// and only the PHP goroutine uses its buffers.
type responseEncoder struct {
	responseState
	writeBuffer, headerBuffer []byte
}

func (e *responseEncoder) beginResponse(c *conn, paths routePaths) {
	e.responseState = responseState{conn: c, paths: paths, isHeadRequest: c.req.method == "HEAD"}
}

// encodeOutput returns the bytes to send for output, in order, and whether they end the response.
func (e *responseEncoder) encodeOutput(t *connTable, output phpembed.Output) (prefix, body []byte, suffix string, isFinal bool) {
	prefix, body = e.writeBuffer[:0], output.Body
	if e.status == 0 {
		prefix = e.appendScriptHeaders(prefix, t, output)
	}
	if excess := e.sentBytes + int64(len(body)) - e.length; e.length >= 0 && (excess > 0 || excess < 0 && output.Complete) {
		body = body[:int64(len(body))-max(excess, 0)]
		if e.length > 0 {
			logs.http.Warn("the body does not match the script's Content-Length", "declared", e.length)
			e.conn.closeAfterResponse = true
		}
	}
	e.sentBytes += int64(len(body))
	isFinal = output.Complete || e.sentBytes == e.length
	if e.chunked && len(body) > 0 {
		prefix = append(strconv.AppendInt(prefix, int64(len(body)), 16), "\r\n"...)
		suffix = "\r\n"
	}
	if e.chunked && isFinal {
		suffix += "0\r\n\r\n"
	}
	return prefix, body, suffix, isFinal
}

// appendScriptHeaders appends the header section, and chooses the framing of the body.
func (e *responseEncoder) appendScriptHeaders(out []byte, t *connTable, output phpembed.Output) []byte {
	c := e.conn
	var headers scriptHeaders
	e.headerBuffer, headers = parseScriptHeaders(e.headerBuffer[:0], output.Status, unsafeString(output.Headers))
	if output.Failed && headers.status == statusOK {
		headers.status, headers.reason = statusInternalServerError, ""
	}
	e.status, e.length = headers.status, headers.length
	hasBody := !e.isHeadRequest && e.status != statusNoContent && e.status != statusNotModified
	if output.Complete && hasBody {
		e.length = int64(len(output.Body))
	}
	e.chunked = e.length < 0 && hasBody && !c.req.http10
	isCloseDelimited := e.length < 0 && hasBody && c.req.http10
	if c.closeAfterResponse = headers.close || isCloseDelimited; isCloseDelimited {
		c.setResetOnClose(true)
	}

	out = appendStatusLine(out, e.status, headers.reason)
	if !headers.hasDate {
		out = t.date.appendDate(out, t.now)
	}
	out = appendRuleHeaders(append(out, e.headerBuffer...), t.cfg.Headers, e.paths, e.status)
	if e.chunked {
		out = appendHeader(out, "Transfer-Encoding", "chunked")
	} else if e.length >= 0 && e.status != statusNoContent {
		out = appendContentLength(out, e.length)
	}
	if !hasBody {
		e.length = 0
	}
	return t.finishHeaders(out, c)
}

// isEndlessStream reports whether a script that has flushed flushCount times in elapsed, with no receiver,
// is a stream that would hold its worker forever. A few excess writes before the script saves its work are not.
func isEndlessStream(elapsed time.Duration, flushCount int, isHeadRequest bool, writeTimeout time.Duration) bool {
	return elapsed > minStreamDuration && (isHeadRequest || flushCount > maxExcessFlushes) ||
		elapsed > writeTimeout && flushCount >= minStreamFlushes
}

// discardFlush counts a flush that reaches no client, and aborts the script if it is an endless stream.
func (e *responseEncoder) discardFlush(now monotonicTime, writeTimeout time.Duration) {
	if e.discardCount++; e.discardCount == 1 {
		e.firstDiscardAt = now
	}
	if isEndlessStream(now.sub(e.firstDiscardAt), e.discardCount, e.isHeadRequest, writeTimeout) {
		e.discardCount = 0
		phpembed.SetAborted()
	}
}

// writePHPOutput sends output to the client of the current request. If that fails, it aborts the script.
func (w *worker) writePHPOutput(output phpembed.Output) {
	e, t, c := &w.encoder, &w.table, w.encoder.conn
	if c == nil {
		if !output.Complete {
			e.discardFlush(w.now, w.cfg.WriteTimeout)
		}
		return
	}
	if e.status == 0 && w.router.SendfileRoot != "" && w.trySendfile(&output) {
		return
	}
	prefix, body, suffix, isFinal := e.encodeOutput(t, output)
	hasData := len(prefix) > 0 || len(body) > 0
	if len(body) > maxCopiedBody {
		w.writeBlocking(c, prefix, true)
		w.writeBlocking(c, body, suffix != "")
		prefix, body = e.writeBuffer[:0], nil
	}
	isCorked := t.tryCork(c, isFinal)
	w.writeBlocking(c, append(append(prefix, body...), suffix...), isCorked)

	// A client that has disconnected responds to a write with a reset.
	if !isFinal && !isCorked && c.state != connClosed && pollFD(c.fd, 0, 0)&(unix.POLLERR|unix.POLLHUP) != 0 {
		t.closeConn(c)
	}
	hasFailed := c.state == connClosed && hasData && !output.Complete
	if hasFailed {
		phpembed.SetAborted()
	}
	if isFinal || hasFailed {
		e.conn = nil
		t.recordResponse(c, e.status, e.sentBytes)
		t.endResponse(c)
	}
}

// writeBlocking sends or buffers all of data, so that PHP can continue. It waits for the client only if the spool is full.
func (w *worker) writeBlocking(c *conn, data []byte, more bool) {
	for len(data) > 0 && w.table.flushOutput(c) {
		if data = data[w.table.sendOutput(c, data, more):]; len(data) == 0 {
			return
		}
		if c.output.isEmpty() && len(data) > maxOutputInMemory && pollFD(c.fd, unix.POLLOUT, spoolAvoidanceTimeout) != 0 {
			w.pollIfDue()
			continue
		}
		bufferedCount := w.table.bufferOutput(c, data)
		if data = data[bufferedCount:]; bufferedCount == 0 {
			w.waitWhileBusy()
		} else if len(data) > 0 {
			w.pollIfDue()
		}
	}
}
