// Classic mode: each HTTP request is one PHP request, from start-up to shutdown.
#include "mode.h"

void run_classic_mode(void)
{
    for (yield_to_go(RAPIRA_EVENT_AWAIT_REQUEST); !rapira_request.stopping; yield_to_go(RAPIRA_EVENT_AWAIT_REQUEST)) {
        open_request();
        start_request();
        start_time_limit();
        run_script(SG(request_info).path_translated);
        rapira_response.memory = zend_memory_peak_usage(true);
        check_composer_paths();
        php_request_shutdown(NULL);
        cancel_request_alarm();
        restore_signal_handlers();
        stop_time_limit();
        flush_stderr_line();
        close_request();
        flush_preload_records();
    }
}
