<?php
// Shows the visitor as PHP sees them through the proxy.

declare(strict_types=1);

header('Content-Type: application/json');
echo json_encode([
    'address' => $_SERVER['REMOTE_ADDR'],
    'scheme' => $_SERVER['REQUEST_SCHEME'],
    'host' => $_SERVER['HTTP_HOST'] ?? null,
    'protocol' => $_SERVER['SERVER_PROTOCOL'],
], JSON_INVALID_UTF8_SUBSTITUTE), "\n";
