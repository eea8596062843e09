<?php
// Symfony before 7.4 in worker mode. From 7.4 on, use: rapira serve public/index.php --root public
// Copy this file and rapira.toml to the project's root directory.
// A service that holds per-request data must implement ResetInterface.

declare(strict_types=1);

use App\Kernel;
use Symfony\Component\Dotenv\Dotenv;
use Symfony\Component\HttpFoundation\Request;

require __DIR__.'/vendor/autoload.php';

(new Dotenv())->bootEnv(__DIR__.'/.env');
$kernel = new Kernel($_SERVER['APP_ENV'], (bool) $_SERVER['APP_DEBUG']);
$kernel->boot();

// A client disconnect must not abort the kernel in the middle of a request.
ignore_user_abort(true);

$finished = false;
$handler = static function () use ($kernel, &$finished): void {
    $finished = false;
    $request = Request::createFromGlobals();
    $response = $kernel->handle($request);
    $response->send();
    $kernel->terminate($request, $response);
    $finished = true;
};

// After exit(), the kernel treats the request as still running and never resets its services
// again. The loop therefore ends, and rapira boots the script again.
while (Rapira\handle_request($handler) && $finished) {
    // On a booted kernel, boot() runs services_resetter. Calling it here keeps that work out of the next request.
    $kernel->boot();
}
