<?php

// make-plugin.php ZIP_PATH VERSION: writes a WordPress plugin with one autoloaded class.

declare(strict_types=1);

[, $path, $version] = $argv;
$archive = new PharData($path);
$archive['probe/ProbeVersion.php'] = "<?php final class ProbeVersion { public const VALUE = '$version'; }";
$archive['probe/probe.php'] = <<<'PHP'
    <?php
    /* Plugin Name: Probe */
    spl_autoload_register(static function (string $name): void {
        if ($name === 'ProbeVersion') {
            require __DIR__.'/ProbeVersion.php';
        }
    });
    $source = class_exists('ProbeVersion', false) ? 'preloaded' : 'autoloaded';
    header('X-Probe: '.ProbeVersion::VALUE." $source");
    PHP;
