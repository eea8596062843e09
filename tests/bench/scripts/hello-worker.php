<?php
// hello.php in worker mode.

declare(strict_types=1);

$handler = static function (): void {
    echo 'Hello, World!';
};
while (Rapira\handle_request($handler)) {
}
