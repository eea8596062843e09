// Formats PHP's call stack from any thread, while PHP runs or after it has crashed. PHP is not stopped, so any pointer
// may be stale: all memory is read with process_vm_readv, which fails instead of faulting, and the walk is bounded.
#include "hook.h"

#include <sys/uio.h>

enum { MAX_FRAMES = 64, MAX_NAME = 256 };

static bool read_memory(void *destination, const void *source, size_t size)
{
    struct iovec local = {destination, size}, remote = {(void *)source, size};
    return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)size;
}

// Copies the start of string to buffer, which has MAX_NAME bytes. The result is empty if string is NULL or invalid.
static const char *read_string(char *buffer, const zend_string *string)
{
    zend_string header;
    if (!read_memory(&header, string, sizeof header) || GC_TYPE(&header) != IS_STRING) return "";
    size_t length = MIN(header.len, MAX_NAME - 1);
    buffer[length] = '\0';
    return read_memory(buffer, string->val, length) ? buffer : "";
}

// Appends "Class::function()" and, for PHP code, " file:line". Appends nothing for a frame without a readable function.
static void append_frame(char *text, size_t size, const zend_execute_data *frame)
{
    zend_op_array function; // its start is common to all types of function
    if (!read_memory(&function, frame->func, sizeof(zend_internal_function))) return;
    bool is_user_code = function.type == ZEND_USER_FUNCTION || function.type == ZEND_EVAL_CODE;
    if (is_user_code ? !read_memory(&function, frame->func, sizeof function) : function.type != ZEND_INTERNAL_FUNCTION) return;

    char name_buffer[MAX_NAME], class_buffer[MAX_NAME], file_buffer[MAX_NAME], location[MAX_NAME + 16] = "";
    zend_string *scope_name = NULL;
    if (function.scope) read_memory(&scope_name, &function.scope->name, sizeof scope_name);
    const char *name = read_string(name_buffer, function.function_name);
    const char *class_name = *name ? read_string(class_buffer, scope_name) : "";
    if (is_user_code) {
        zend_op instruction;
        bool has_line = (uintptr_t)frame->opline - (uintptr_t)function.opcodes < function.last * sizeof instruction &&
                        read_memory(&instruction, frame->opline, sizeof instruction);
        sprintf(location, " %s:%u", read_string(file_buffer, function.filename), has_line ? instruction.lineno : function.line_start);
    } else if (!*name) {
        return; // the bottom of a Fiber
    }
    size_t length = strlen(text);
    snprintf(text + length, size - length, "%s%s%s%s%s%s", length ? " < " : "", class_name, *class_name ? "::" : "", name,
               *name ? "()" : "{main}", location);
}

// Writes the innermost frames to text as a C string, which is empty if PHP is not executing a script.
void rapira_format_backtrace(char *text, size_t size)
{
    // Copy the frames before resolving their names, so that a running script changes them as little as possible.
    zend_execute_data frames[MAX_FRAMES], *next = __atomic_load_n(&EG(current_execute_data), __ATOMIC_RELAXED);
    size_t count = 0;
    while (count < MAX_FRAMES && read_memory(&frames[count], next, sizeof *frames)) next = frames[count++].prev_execute_data;
    *text = '\0';
    for (size_t i = 0; i < count; i++) append_frame(text, size, &frames[i]);
}
