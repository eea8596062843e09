<?php
// Reads and writes a session in PHP's own file store.

declare(strict_types=1);

session_start();
$_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;
echo "visit {$_SESSION['visits']}";
