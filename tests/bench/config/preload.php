<?php
// The opcache.preload script of php-fpm. record-classes.php generates the list.

declare(strict_types=1);

foreach (file(__DIR__.'/class-files', FILE_IGNORE_NEW_LINES) as $path) {
    opcache_compile_file($path);
}
