package main

import (
	"math"
	"strconv"
	"strings"
)

const maxChunkLine = 4 << 10

// parserPosition is the parser's state within a request. It is part of a connection's handoff message.
type parserPosition struct {
	State          parseState
	BodyEnd        int64 // the offset in buf at which the decoded body ends
	RemainingBytes int64 // bytes still expected in the body, or in the current chunk
	BodySize       int64 // bytes decoded so far, including those that were spooled
	FramingBytes   int64 // bytes of chunk extensions and trailers
}

// parseBody decodes the body in place: it follows the header section in buf, with the chunk framing removed.
func (r *request) parseBody(maxBody int64) int {
	status, more := 0, true
	for r.State != stateComplete && more && status == 0 {
		if r.State == stateBody || r.State == stateChunkData {
			more = r.consumeBodyData()
		} else {
			status, more = r.consumeChunkFraming(maxBody)
		}
	}
	r.compactBuffer()
	return status
}

func (r *request) consumeBodyData() (more bool) {
	n := min(r.RemainingBytes, int64(len(r.buf)-r.parseOffset))
	if int(r.BodyEnd) != r.parseOffset {
		copy(r.buf[r.BodyEnd:r.BodyEnd+n], r.buf[r.parseOffset:])
	}
	r.parseOffset += int(n)
	r.BodyEnd += n
	r.BodySize += n
	r.RemainingBytes -= n
	switch {
	case r.RemainingBytes > 0:
		return false
	case r.State == stateChunkData:
		r.State = stateChunkEnd
	default:
		r.State = stateComplete
	}
	return true
}

func (r *request) consumeChunkFraming(maxBody int64) (status int, more bool) {
	start := r.parseOffset
	line, found, valid := r.readLine()
	switch {
	case !valid, r.scanOffset-start > maxChunkLine, r.State == stateChunkEnd && r.scanOffset-start > len("\r\n"):
		return statusBadRequest, false
	case !found:
		return 0, false
	case r.State == stateChunkEnd:
		r.State = stateChunkSize
	case r.State == stateChunkSize:
		status = r.parseChunkSize(unsafeString(line), maxBody)
	case len(line) == 0:
		r.State = stateComplete
	default: // a trailer is validated and then discarded, as in nginx
		r.FramingBytes += int64(len(line))
		if _, _, valid := splitHeaderLine(line); !valid {
			status = statusBadRequest
		}
	}
	if r.FramingBytes > maxHeaderBytes+r.BodySize { // bounds a body that consists only of framing
		status = statusBadRequest
	}
	return status, true
}

func (r *request) parseChunkSize(line string, maxBody int64) int {
	digits, extensions, extended := strings.Cut(line, ";")
	if extended {
		digits = strings.TrimRight(digits, " \t")
	}
	if digits == "" || len(digits) > 16 || !allInClass(digits, hexByte) || !allInClass(extensions, valueByte) {
		return statusBadRequest
	}
	r.FramingBytes += int64(len(line) - len(digits))
	r.RemainingBytes, _ = strconv.ParseInt(digits, 16, 64) // on overflow, the largest value
	switch {
	case r.RemainingBytes > maxBody-r.BodySize:
		return statusContentTooLarge
	case r.RemainingBytes == 0:
		r.State = stateTrailers
	default:
		r.State = stateChunkData
	}
	return 0
}

// compactBuffer moves the unparsed bytes to BodyEnd.
func (r *request) compactBuffer() {
	if gap := r.parseOffset - int(r.BodyEnd); gap > 0 {
		r.buf = append(r.buf[:r.BodyEnd], r.buf[r.parseOffset:]...)
		r.parseOffset -= gap
		r.scanOffset = max(r.scanOffset-gap, 0)
	}
}

// body returns the decoded bytes that are in the buffer.
func (r *request) body() []byte { return r.buf[r.headerEnd:r.BodyEnd] }

// discardBody removes the decoded bytes from buf, after they have been spooled.
func (r *request) discardBody() {
	r.BodyEnd = int64(r.headerEnd)
	r.compactBuffer()
}

// restoreRequest rebuilds a request from the buffer and the parser position of a handoff message. It returns the status
// with which to reject the request, or 0. The headers have passed the limits of a configuration that may differ from ours.
func (r *request) restoreRequest(buf []byte, p parserPosition) int {
	if r.resetRequest(buf); p.State < stateBody {
		return 0
	}
	status := r.parseHeaders(&config{MaxBodyBytes: math.MaxInt64})
	if status == 0 {
		r.parserPosition, r.parseOffset, r.expectsContinue = p, int(p.BodyEnd), false
	}
	return status
}
