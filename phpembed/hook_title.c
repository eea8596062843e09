// cli_set_process_title() and cli_get_process_title(). The kernel reads /proc/PID/cmdline from the memory of argv, and
// continues into the adjacent environment if the last argument's terminator has been overwritten.
#include "hook.h"

static char *title;
static size_t title_capacity, title_length;

// Moves the environment to the heap, so that a title can overwrite it. Call this before any use of the environment.
void reserve_title_memory(char **argv)
{
    title = argv[0];
    while (argv[1]) argv++;
    title_capacity = strchr(*argv, '\0') - title;
    for (char **entry = environ; *entry; entry++) {
        if (*entry == title + title_capacity + 1) title_capacity += strlen(*entry) + 1; // a preloaded library may have added others
        *entry = zend_strndup(*entry, strlen(*entry));
    }
}

ZEND_FUNCTION(cli_set_process_title)
{
    zend_string *new_title;
    ZEND_PARSE_PARAMETERS_START(1, 1)
        Z_PARAM_STR(new_title)
    ZEND_PARSE_PARAMETERS_END();
    title_length = strnlen(ZSTR_VAL(new_title), title_capacity);
    memset(title, 0, title_capacity);
    memcpy(title, ZSTR_VAL(new_title), title_length);
    RETURN_TRUE;
}

ZEND_FUNCTION(cli_get_process_title)
{
    ZEND_PARSE_PARAMETERS_NONE();
    RETURN_STRINGL(title, title_length);
}
