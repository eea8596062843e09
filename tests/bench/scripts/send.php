<?php
// Writes ?bytes= bytes, 64 KiB at a time.

declare(strict_types=1);

$remainingBytes = (int) $_GET['bytes'];
$chunk = str_repeat('x', min($remainingBytes, 65536));
for (; $remainingBytes > 0; $remainingBytes -= strlen($chunk)) {
    echo substr($chunk, 0, $remainingBytes);
}
