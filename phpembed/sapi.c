// The SAPI callbacks: the start and end of an HTTP request, and the response's headers and body.
#include "sapi.h"

#include <ext/standard/head.h>
#include <poll.h>
#include <zend_smart_string.h>

// A response of up to MAX_BUFFERED_RESPONSE bytes is sent with Content-Length. A longer one is streamed in chunks that
// fit the CPU cache.
enum { MAX_BUFFERED_RESPONSE = 1 << 20, STREAM_CHUNK_SIZE = 128 << 10 };

static char body[MAX_BUFFERED_RESPONSE];
static size_t buffered;
static smart_string header_buffer;

static bool is_response_open(void)
{
    return response_state == RESPONSE_BUFFERING || response_state == RESPONSE_STREAMING;
}

void open_request(void)
{
    response_state = RESPONSE_BUFFERING;
    rapira_response.failed = false;
    buffered = rapira_response.headers_length = 0;
    rapira_response.status = 500; // until send_headers is called
    SG(server_context) = &rapira_request;
    SG(sapi_headers).http_response_code = 200;
    SG(request_info).request_method = get_request_string(rapira_request.method);
    SG(request_info).request_uri = get_request_string(rapira_request.uri);
    SG(request_info).query_string = get_request_string(rapira_request.query);
    SG(request_info).path_translated = get_request_string(rapira_request.script);
    SG(request_info).content_type = get_request_string(rapira_request.content_type);
    SG(request_info).content_length = rapira_request.body_length;
}

static void publish_output(const char *bytes, size_t length, bool complete)
{
    rapira_response.body = bytes;
    rapira_response.body_length = length;
    rapira_response.complete = complete;
    response_state = complete ? RESPONSE_FINISHED : RESPONSE_STREAMING;
    buffered = 0;
}

// Go sends the rest of the response at the next yield, regardless of its event.
void close_request(void)
{
    if (response_state != RESPONSE_FINISHED) publish_output(body, buffered, true);
    response_state = RESPONSE_NONE;
    rapira_request.var_count = 0;
    SG(server_context) = NULL;
    // A late destructor may have opened php://input. The next deactivate_request closes request_body.
    SG(request_info) = (sapi_request_info){.request_body = SG(request_info).request_body};
}

bool finish_response(void)
{
    if (!is_response_open()) return false;
    php_output_end_all();
    php_header();
    publish_output(body, buffered, true);
    yield_to_go(RAPIRA_EVENT_OUTPUT);
    return true;
}

static void yield_output(const char *bytes, size_t length)
{
    publish_output(bytes, length, false);
    yield_to_go(RAPIRA_EVENT_OUTPUT);
}

static void handle_client_abort(void)
{
    if (!rapira_request.aborted) return;
    rapira_request.aborted = false;
    if (role == RAPIRA_ROLE_CLASSIC || PG(connection_status) & PHP_CONNECTION_ABORTED) {
        php_handle_aborted_connection();
        return;
    }
    // PHP would bail out, and the application would have to boot again. A graceful exit unwinds the
    // handler instead: it runs finally blocks, and no catch block matches it. A finally block can cancel it, so
    // output stays enabled: Go discards it, and a second abort bails out.
    PG(connection_status) |= PHP_CONNECTION_ABORTED;
    if (!PG(ignore_user_abort) && !EG(exception) && EG(current_execute_data)) zend_throw_graceful_exit();
}

static size_t write_stdout(const char *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t n = write(STDOUT_FILENO, bytes + done, length - done);
        if (n >= 0) {
            done += n;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            // rapira run ends when stdout is closed, but a supervised job is not aborted.
            if (role != RAPIRA_ROLE_RUN) break;
            EG(exit_status) = 255;
            php_handle_aborted_connection();
            break;
        }
    }
    return length;
}

static size_t write_body(const char *bytes, size_t length)
{
    if (!is_http_role()) return write_stdout(bytes, length);
    if (!is_in_request()) log_text(RAPIRA_LEVEL_INFO, bytes, length);
    if (!is_response_open()) return length;

    bool overflows = buffered + length > (response_state == RESPONSE_STREAMING ? STREAM_CHUNK_SIZE : MAX_BUFFERED_RESPONSE);
    if (overflows && buffered) yield_output(body, buffered);
    if (overflows && length >= STREAM_CHUNK_SIZE) {
        yield_output(bytes, length);
    } else {
        memcpy(body + buffered, bytes, length);
        buffered += length;
    }
    handle_client_abort();
    return length;
}

static void flush_body(void *context)
{
    if (!is_response_open()) return;
    sapi_send_headers();
    yield_output(body, buffered);
    handle_client_abort();
}

static void append_header_line(const char *text, size_t length)
{
    smart_string_appendl_ex(&header_buffer, text, length, true);
    smart_string_appendc_ex(&header_buffer, '\n', true);
}

static int send_headers(sapi_headers_struct *headers)
{
    if (!is_in_request()) return SAPI_HEADER_SENT_SUCCESSFULLY;
    header_buffer.len = 0;
    const char *code = headers->http_status_line ? strchr(headers->http_status_line, ' ') : NULL;
    if (code && atoi(code) == headers->http_response_code) {
        smart_string_appendl_ex(&header_buffer, "Status:", 7, true); // carries the script's reason phrase
        append_header_line(code, strlen(code));
    }
    // PHP sets this status line on a fatal error. As under php-fpm, it overrides a Status header.
    bool failed = code && strcmp(headers->http_status_line, "HTTP/1.0 500 Internal Server Error") == 0;
    for (zend_llist_element *element = headers->headers.head; element; element = element->next) {
        sapi_header_struct *header = (sapi_header_struct *)element->data;
        if (failed && strncasecmp(header->header, "Status:", 7) == 0) continue;
        // A cache would replace the type of its stored response with the default type.
        if (headers->http_response_code == 304 && strncasecmp(header->header, "Content-Type:", 13) == 0) continue;
        append_header_line(header->header, header->header_len);
    }
    rapira_response.status = headers->http_response_code;
    rapira_response.headers = header_buffer.c;
    rapira_response.headers_length = header_buffer.len;
    return SAPI_HEADER_SENT_SUCCESSFULLY;
}

static char *read_cookies(void)
{
    return get_request_string(rapira_request.cookie);
}

static int activate_request(void)
{
    if (is_in_request()) php_handle_auth_data(get_request_string(rapira_request.authorization));
    // Once per script. A request in worker mode does not start a script.
    if (role == RAPIRA_ROLE_CLASSIC || (role == RAPIRA_ROLE_WORKER && !is_in_request())) apply_script_ini();
    return SUCCESS;
}

sapi_module_struct rapira_sapi = {
    .pretty_name = "rapira",
    .activate = activate_request,
    .ub_write = write_body,
    .flush = flush_body,
    .getenv = find_variable,
    .sapi_error = php_error,
    .send_headers = send_headers,
    .read_post = read_body,
    .read_cookies = read_cookies,
    .register_server_variables = register_server_variables,
    .log_message = log_from_php,
};
