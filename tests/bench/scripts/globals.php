<?php
// A hello-world script that reads $_SERVER and $_GET, as real applications do.

declare(strict_types=1);

echo "Hello, {$_GET['name']}! {$_SERVER['REQUEST_METHOD']} {$_SERVER['HTTP_ACCEPT_LANGUAGE']}";
