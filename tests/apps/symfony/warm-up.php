<?php

declare(strict_types=1);

require __DIR__.'/vendor/autoload.php';

$kernel = new App\Kernel('prod', false);
$kernel->boot();
$warmer = $kernel->getContainer()->get('cache_warmer');
$warmer->enableOptionalWarmers();
$warmer->warmUp($kernel->getCacheDir());
