<?php
// Flushes 20 chunks of 1 kB.

declare(strict_types=1);

header('X-Accel-Buffering: no');
ob_end_flush();
for ($i = 0; $i < 20; $i++) {
    echo str_repeat('x', 1000);
    flush();
}
