<?php
// A request whose cost is PHP's start-up and shutdown.
declare(strict_types=1);

header('Content-Type: text/plain; charset=utf-8');
header('Cache-Control: no-cache');
echo 'Hello, ', $_GET['name'] ?? $_SERVER['REMOTE_ADDR'], "\ncomplete\n";
