<?php
// An auto_prepend_file that lists the files of the classes that a request declares, for preload.php.

declare(strict_types=1);

register_shutdown_function(static function (): void {
    $files = [];
    foreach ([...get_declared_interfaces(), ...get_declared_traits(), ...get_declared_classes()] as $name) {
        $class = new ReflectionClass($name);
        if ($class->isUserDefined() && !$class->isAnonymous()) {
            $files[] = $class->getFileName();
        }
    }
    file_put_contents(__DIR__.'/temp/class-files.tmp', implode("\n", array_unique($files)));
    rename(__DIR__.'/temp/class-files.tmp', __DIR__.'/temp/class-files');
});
