<?php
declare(strict_types=1);

foreach ([__DIR__ . '/components.php', ...glob(__DIR__ . '/src/*.php')] as $path) {
    opcache_compile_file($path);
}
