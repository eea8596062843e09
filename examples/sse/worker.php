<?php
// Server-sent events: /events sends one event per second, and any other path returns a page that displays them.

declare(strict_types=1);

// Each stream is shorter than supervisor.process_control_timeout_secs, so a reload does not kill it.
// The browser reconnects and sends Last-Event-ID.
const TICKS_PER_STREAM = 20;

const PAGE = <<<'HTML'
    <!doctype html>
    <title>Server-sent events</title>
    <pre id="ticks"></pre>
    <script>
    new EventSource('/events').onmessage = event => document.getElementById('ticks').append(event.data + '\n');
    </script>
    HTML;

function streamTicks(int $lastId): void
{
    header('Content-Type: text/event-stream');
    header('Cache-Control: no-cache');
    header('X-Accel-Buffering: no'); // This disables buffering in an nginx reverse proxy.
    while (ob_get_level() > 0) {
        ob_end_flush(); // php.ini's output_buffering would delay the events.
    }
    for ($tick = 1; $tick <= TICKS_PER_STREAM; $tick++) {
        // If the client has disconnected, sending output aborts the handler.
        echo 'id: ', $lastId + $tick, "\ndata: ", date(DATE_ATOM), "\n\n";
        flush();
        sleep(1);
    }
}

$handler = static function (): void {
    if (parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH) === '/events') {
        streamTicks((int) ($_SERVER['HTTP_LAST_EVENT_ID'] ?? 0));
    } else {
        echo PAGE;
    }
};

while (Rapira\handle_request($handler)) {
}
