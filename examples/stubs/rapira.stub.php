<?php

// Declarations for IDEs and static analysers. The server defines all of these, so never include this file.

declare(strict_types=1);

namespace Rapira {
    enum LogLevel
    {
        case Error;
        case Warning;
        case Info;
        case Debug;
        case Trace;
    }

    /**
     * Waits for a request, runs the handler and completes the response.
     *
     * @param callable(): mixed $handler Its result is ignored.
     * @return bool False, with no request handled, when the script must end.
     * @throws \Error Outside worker mode, and inside a handler.
     */
    function handle_request(callable $handler): bool
    {
    }

    /**
     * In a job, marks the boundary between two jobs, and returns false when the script must exit.
     * In an HTTP request, returns false once the worker is draining.
     */
    function keep_running(): bool
    {
    }

    /**
     * Writes one entry to the server's log, on the target "app".
     *
     * @param array<array-key, mixed> $context Each element becomes an attribute of the log entry.
     */
    function log(string $message, LogLevel $level = LogLevel::Info, array $context = []): void
    {
    }

    /** Returns the server's version. */
    function get_version(): string
    {
    }
}

namespace {
    /**
     * An alias of Rapira\handle_request(). It is defined only in worker mode.
     *
     * @param callable(): mixed $handler
     */
    function frankenphp_handle_request(callable $handler): bool
    {
    }

    /**
     * Completes the response now. The script continues, and its further output is discarded.
     *
     * @return bool False if there is no response, or it was already complete.
     */
    function rapira_finish_request(): bool
    {
    }

    /** An alias of rapira_finish_request(). It is not defined in jobs. */
    function fastcgi_finish_request(): bool
    {
    }

    /**
     * Returns the request headers. It is not defined in jobs.
     *
     * @return array<string, string>
     */
    function getallheaders(): array
    {
    }

    /**
     * An alias of getallheaders().
     *
     * @return array<string, string>
     */
    function apache_request_headers(): array
    {
    }
}
