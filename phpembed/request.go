package phpembed

// #include <stdlib.h>
// #include "phpembed.h"
import "C"

import (
	"sync/atomic"
	"unsafe"
)

// A Key is the name of a $_SERVER entry, hashed and allocated once.
type Key uintptr

// InternKey returns the key for a name that is not a number.
func InternKey(name string) Key {
	return Key(C.rapira_intern_string((*C.char)(unsafe.Pointer(unsafe.StringData(name))), C.size_t(len(name))))
}

// A StringRef refers to a string in a Request. The zero StringRef is NULL in C.
type StringRef struct{ offset, length uint32 }

// A Request builds the next request in C memory, which PHP can read while Go's buffers are reused. Exceeding the
// capacities given to NewRequest panics.
type Request struct {
	text []byte
	used int
	vars []C.struct_rapira_var

	// The fields of SG(request_info).
	Method, URI, Query, Script, ContentType, Cookie, Authorization StringRef
}

// NewRequest allocates a worker's only Request. Pages that are never written use no memory.
func NewRequest(maxText, maxVars int) *Request {
	C.rapira_request.text = (*C.char)(C.malloc(C.size_t(maxText)))
	C.rapira_request.vars = (*C.struct_rapira_var)(C.malloc(C.size_t(maxVars) * C.sizeof_struct_rapira_var))
	return &Request{
		text: unsafe.Slice((*byte)(unsafe.Pointer(C.rapira_request.text)), maxText),
		vars: unsafe.Slice(C.rapira_request.vars, maxVars)[:0],
		used: 1,
	}
}

// Reset empties the request.
func (r *Request) Reset() {
	*r = Request{text: r.text, vars: r.vars[:0], used: 1}
}

// CopyString copies s into the request, with a terminating NUL.
func (r *Request) CopyString(s string) StringRef {
	start := r.used
	end := start + copy(r.text[start:], s)
	r.text[end] = 0
	r.used = end + 1
	return StringRef{uint32(start), uint32(len(s))}
}

// SetVariable adds a $_SERVER entry, which overrides an earlier one with the same name.
func (r *Request) SetVariable(key Key, value StringRef) {
	r.vars = r.vars[:len(r.vars)+1]
	r.vars[len(r.vars)-1] = C.struct_rapira_var{key: C.uintptr_t(key), value: C.uint32_t(value.offset), length: C.uint32_t(value.length)}
}

// SetNamedVariable is SetVariable for a name that has no Key.
func (r *Request) SetNamedVariable(name string, value StringRef) {
	r.SetVariable(0, value)
	r.vars[len(r.vars)-1].name = C.uint32_t(r.CopyString(name).offset)
}

// Submit publishes the request for the next Resume. The body is the file bodyFD, or body if bodyFD is -1.
func (r *Request) Submit(body string, bodyFD int, bodyLength int64) {
	c := &C.rapira_request
	c.var_count = C.size_t(len(r.vars))
	c.method, c.uri, c.query = C.uint32_t(r.Method.offset), C.uint32_t(r.URI.offset), C.uint32_t(r.Query.offset)
	c.script = C.uint32_t(r.Script.offset)
	c.content_type, c.cookie = C.uint32_t(r.ContentType.offset), C.uint32_t(r.Cookie.offset)
	c.authorization = C.uint32_t(r.Authorization.offset)
	c.body, c.body_fd, c.body_length = C.uint32_t(r.CopyString(body).offset), C.int(bodyFD), C.int64_t(bodyLength)
	c.aborted = false
}

// SetStopping tells PHP that no further request will be submitted. PHP must be suspended.
func SetStopping() { C.rapira_request.stopping = true }

// EndScript makes handle_request return false until the worker script has booted again. PHP must be suspended.
func EndScript() { C.rapira_request.end_script = true }

// SetAborted tells PHP that its last output did not reach the client. PHP must be suspended.
func SetAborted() { C.rapira_request.aborted = true }

// SetDraining makes Rapira\keep_running() return false. It may be called while PHP runs.
func SetDraining() { atomic.StoreInt32((*int32)(&C.rapira_request.draining), 1) }
