package phpembed

// #include "phpembed.h"
import "C"

// ReadBacktrace returns PHP's innermost frames without arguments, or "" if no script is executing. Any goroutine may call it.
func ReadBacktrace() string {
	var text [8 << 10]C.char
	C.rapira_format_backtrace(&text[0], C.size_t(len(text)))
	return C.GoString(&text[0])
}
