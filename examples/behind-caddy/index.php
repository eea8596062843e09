<?php
// Prints the client address and request properties that PHP receives through the reverse proxy.

declare(strict_types=1);

header('Content-Type: application/json');
echo json_encode([
    'address' => $_SERVER['REMOTE_ADDR'],
    'scheme' => $_SERVER['REQUEST_SCHEME'],
    'host' => $_SERVER['HTTP_HOST'] ?? null,
    'protocol' => $_SERVER['SERVER_PROTOCOL'],
], JSON_INVALID_UTF8_SUBSTITUTE), "\n";
