package main

import (
	"slices"

	"golang.org/x/sys/unix"

	"rapira/phpembed"
)

// A file of up to this size is read and sent with its header section. For a larger one, sendfile(2) is faster.
const sendfileThreshold = 16 << 10

// routeRequest returns the script that handles the complete request of c. If the request does not need PHP,
// routeRequest sends the response and returns false.
func (w *worker) routeRequest(c *conn) (target route, needsPHP bool) {
	r, t := c.req, &w.table
	c.dispatchedAt = w.now
	if r.droppedHeader != "" {
		logs.http.Warn("dropped a request header with an unsafe name", "name", r.droppedHeader)
	}
	if r.target == "*" {
		t.sendStatus(c, statusOK, "")
		return target, false
	}
	switch target = w.router.resolveRoute(r, w.now); {
	case target.file.isOpen():
		sendFile(t, c, target.file, appendRuleHeaders(t.getScratchBuffer()[:0], w.cfg.Headers, target.routePaths, statusOK))
	case target.status != 0:
		t.sendStatus(c, target.status, target.location)
	default:
		return target, true
	}
	return target, false
}

// trySendfile ends the current response with the file that the script's X-Sendfile header names, and returns true.
// If the script has failed, it only removes that header from output.
func (w *worker) trySendfile(output *phpembed.Output) bool {
	name, found := findHeader(unsafeString(output.Headers), "X-Sendfile")
	if !found {
		return false
	}
	e, t, c := &w.encoder, &w.table, w.encoder.conn
	output.Headers = removeHeaders(output.Headers, "X-Sendfile")
	lines := removeHeaders(output.Headers, "Content-Encoding, Content-Range, Date")
	lines, headers := parseScriptHeaders(t.getScratchBuffer()[:0], output.Status, unsafeString(lines))
	if output.Failed || headers.status != statusOK && headers.status != statusPartialContent {
		return false
	}
	e.conn, c.closeAfterResponse = nil, headers.close
	if file, status := openSendfile(w.router.SendfileRoot, name); status != 0 {
		t.sendStatus(c, status, "")
	} else {
		sendFile(t, c, file, appendRuleHeaders(lines, w.cfg.Headers, e.paths, statusOK))
	}
	return true
}

// sendFile responds with file and closes it. extraHeaders are header lines that override the generated ones.
// The response is built in their unused capacity.
func sendFile(t *connTable, c *conn, file staticFile, extraHeaders []byte) {
	defer closeFD(&file.fd)
	out, selected := appendFileHeaders(extraHeaders[len(extraHeaders):], c.req, file, unsafeString(extraHeaders))
	out = t.finishHeaders(t.date.appendDate(out, t.now), c)
	if c.req.method == "HEAD" {
		selected.length = 0
	}

	if selected.length > sendfileThreshold {
		t.recordResponse(c, selected.status, selected.length)
		t.writeOutput(c, out, true)
		t.writeFile(c, file.fd, selected.offset, selected.length)
		file.fd = -1
	} else {
		n := 0
		if selected.length > 0 {
			out = slices.Grow(out, int(selected.length))
			n, _ = unix.Pread(file.fd, out[len(out):len(out)+int(selected.length)], selected.offset)
		}
		if n != int(selected.length) { // the file was truncated after fstat
			t.sendStatus(c, statusServiceUnavailable, "")
			return
		}
		t.recordResponse(c, selected.status, selected.length)
		t.writeOutput(c, out[:len(out)+n], t.tryCork(c, true))
	}
	t.endResponse(c)
}
