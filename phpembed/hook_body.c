// The request body, which the worker has received completely, in memory or in an unlinked file.
#include "hook.h"

static size_t read_body_at(char *buffer, size_t size, int64_t offset)
{
    size = MIN(size, (size_t)MAX(rapira_request.body_length - offset, 0));
    if (rapira_request.body_fd >= 0) {
        ssize_t n = pread(rapira_request.body_fd, buffer, size, offset);
        return MAX(n, 0);
    }
    if (size) memcpy(buffer, rapira_request.text + rapira_request.body + offset, size);
    return size;
}

// For php://input and forms, PHP copies a large body to a named temporary file, which a killed worker would leave on
// disk. read_body replaces the operations of that stream with these, which read the body directly.
static int64_t stream_start, stream_position;

// Marks the whole body as read, which ends PHP's copy loop.
static ssize_t write_body_stream(php_stream *stream, const char *bytes, size_t length)
{
    SG(read_post_bytes) = rapira_request.body_length;
    return length;
}

static ssize_t read_body_stream(php_stream *stream, char *buffer, size_t size)
{
    size_t n = read_body_at(buffer, size, stream_start + MIN(stream_position, rapira_request.body_length));
    stream_position += n;
    stream->eof = n < size;
    return n;
}

// PHP has already converted SEEK_CUR to SEEK_SET.
static int seek_body_stream(php_stream *stream, zend_off_t offset, int whence, zend_off_t *position)
{
    int64_t base = whence == SEEK_END ? rapira_request.body_length - stream_start : 0;
    if (offset < -base || offset > ZEND_LONG_MAX - base) return -1;
    *position = stream_position = base + offset;
    return 0;
}

static int close_body_stream(php_stream *stream, int close_handle)
{
    return 0;
}

static const php_stream_ops body_stream_ops = {.label = "Body", .write = write_body_stream, .read = read_body_stream, .seek = seek_body_stream, .close = close_body_stream};

size_t read_body(char *buffer, size_t size)
{
    if (!is_in_request()) return 0;
    php_stream *copy = SG(request_info).request_body;
    // The first write to the replaced stream consumes the body, so a request has at most one such stream.
    if (copy && copy->ops != &body_stream_ops && rapira_request.body_length - SG(read_post_bytes) >= SAPI_POST_BLOCK_SIZE) {
        copy->ops->close(copy, true);
        copy->ops = &body_stream_ops;
        copy->abstract = NULL;
        stream_start = SG(read_post_bytes); // excludes what the multipart parser has consumed
        stream_position = 0;
    }
    return read_body_at(buffer, size, SG(read_post_bytes));
}

static zif_handler real_parse_body;

// If the body was already parsed or opened, request_parse_body() overwrites content_type_dup, request_body and
// rfc1867_uploaded_files without freeing them. In a worker script that leaks memory and uploaded files. Each is
// detached before the call or looked up after it, so that a PHP version that frees them is safe too.
static ZEND_NAMED_FUNCTION(request_parse_body_hook)
{
    zend_long copy_resource_id = SG(request_info).request_body ? SG(request_info).request_body->res->handle : -1;
    HashTable *uploads = SG(rfc1867_uploaded_files);
    if (SG(request_info).content_type_dup) efree(SG(request_info).content_type_dup);
    SG(request_info).content_type_dup = NULL;
    SG(rfc1867_uploaded_files) = NULL;
    real_parse_body(INTERNAL_FUNCTION_PARAM_PASSTHRU);

    // An open php://input may still read the old stream, so the new stream owns it until it is closed.
    zend_resource *copy = zend_hash_index_find_ptr(&EG(regular_list), copy_resource_id);
    php_stream *new_copy = SG(request_info).request_body;
    if (copy && new_copy && new_copy->res != copy) ZVAL_RES(&new_copy->wrapperdata, copy);
    if (uploads && SG(rfc1867_uploaded_files)) {
        zend_hash_copy(SG(rfc1867_uploaded_files), uploads, NULL);
        uploads->pDestructor = NULL;
        zend_hash_destroy(uploads);
        FREE_HASHTABLE(uploads);
    } else if (uploads) {
        SG(rfc1867_uploaded_files) = uploads;
    }
}

void hook_request_parse_body(void)
{
    real_parse_body = replace_function("request_parse_body", request_parse_body_hook);
}
