<?php
// Worker mode: the script boots once, and only the handler runs for each request.
//   rapira serve worker.php

declare(strict_types=1);

$served = 0;

$handler = static function () use (&$served): void {
    $served++;
    header('Content-Type: text/plain');
    echo 'Hello from worker ', getmypid(), ", request $served.\n";
};

while (Rapira\handle_request($handler)) {
}
