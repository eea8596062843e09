<?php

declare(strict_types=1);

umask(0); // The setup and the server may run as different users.

/** Waits up to 5 s for the scenario to create $file. */
function waitForBarrier(string $file): string
{
    for ($i = 0; $i < 500; $i++) {
        if (file_exists($file)) {
            return 'released';
        }
        usleep(10000);
    }

    return 'timeout';
}

function streamAroundBarrier(string $file): void
{
    echo "first\n";
    if (ob_get_level() > 0) {
        ob_flush();
    }
    flush();
    echo waitForBarrier($file), "\n";
}

/** @return array{mode: string, served: int} */
function describeMode(): array
{
    static $served = 0;

    return ['mode' => basename(get_included_files()[0]) === 'worker.php' ? 'worker' : 'classic', 'served' => ++$served];
}

/** Responds with $state and exits, so that the framework cannot complete the request. */
function exitWith(array $state): never
{
    echo json_encode($state);
    exit;
}
