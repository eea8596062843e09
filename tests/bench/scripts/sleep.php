<?php
// A hello-world script that first sleeps for ?ms= milliseconds, if that parameter is set.

declare(strict_types=1);

if (isset($_GET['ms'])) {
    usleep(1000 * (int) $_GET['ms']);
}
echo 'Hello, World!';
