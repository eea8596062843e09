<?php
// sleep.php in worker mode.

declare(strict_types=1);

$handler = static function (): void {
    require __DIR__.'/sleep.php';
};
while (Rapira\handle_request($handler)) {
}
