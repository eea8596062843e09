// Writes an HTTP worker's php://stderr in whole lines, under the lock that log_writer.go takes. Without it, the kernel
// interleaves writes to a pipe that exceed PIPE_BUF.
#include "hook.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <zend_smart_str.h>

enum { MAX_PARTIAL_LINE = 16 << 20 }; // memory_limit does not count partial_line

static smart_str partial_line; // persistent; the text after the last LF
static ssize_t (*real_write)(php_stream *, const char *, size_t);

static void write_fully(const char *text, size_t length)
{
    while (length > 0) {
        ssize_t written = write(STDERR_FILENO, text, length);
        if (written < 0 && errno != EAGAIN && errno != EINTR) return;
        if (written < 0) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
            continue;
        }
        text += written;
        length -= written;
    }
}

// Writes partial_line and then text, which ends in LF.
static void write_lines(const char *text, size_t length)
{
    static int lock_fd = -1; // flock excludes other open file descriptions, so Go's descriptor cannot be shared
    if (lock_fd < 0) {
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", RAPIRA_FD_PARENT_DEATH);
        lock_fd = open(path, O_RDONLY | O_CLOEXEC);
    }
    while (flock(lock_fd, LOCK_EX) < 0 && errno == EINTR) {}
    if (partial_line.s) {
        smart_str_appendl_ex(&partial_line, text, length, true);
        write_fully(ZSTR_VAL(partial_line.s), ZSTR_LEN(partial_line.s));
        smart_str_free_ex(&partial_line, true);
    } else {
        write_fully(text, length);
    }
    flock(lock_fd, LOCK_UN);
}

// Ends a line that the script left without LF, so that the next record does not continue it.
void flush_stderr_line(void)
{
    if (partial_line.s) write_lines("\n", 1);
}

static ssize_t write_stream(php_stream *stream, const char *text, size_t length)
{
    const char *path = stream->orig_path ? stream->orig_path : "";
    if (strcasecmp(path, "php://stderr") != 0) return real_write(stream, text, length);
    const char *last_newline = memrchr(text, '\n', length);
    size_t complete_length = last_newline ? last_newline + 1 - text : 0;
    if (complete_length > 0) write_lines(text, complete_length);
    if (complete_length < length) smart_str_appendl_ex(&partial_line, text + complete_length, length - complete_length, true);
    if (partial_line.s && ZSTR_LEN(partial_line.s) > MAX_PARTIAL_LINE) flush_stderr_line();
    return length;
}

void hook_stderr_stream(void)
{
    real_write = php_stream_stdio_ops.write;
    php_stream_stdio_ops.write = write_stream;
}
