<?php
// globals.php in worker mode.

declare(strict_types=1);

$handler = static function (): void {
    echo "Hello, {$_GET['name']}! {$_SERVER['REQUEST_METHOD']} {$_SERVER['HTTP_ACCEPT_LANGUAGE']}";
};
while (Rapira\handle_request($handler)) {
}
