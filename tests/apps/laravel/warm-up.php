<?php

declare(strict_types=1);

require __DIR__.'/vendor/autoload.php';

$app = require __DIR__.'/bootstrap/app.php';
$app->instance('request', Illuminate\Http\Request::create('/'));
$app->make(Illuminate\Contracts\Http\Kernel::class)->bootstrap();
$app['db']->statement('CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT)');
for ($i = 1; $i <= 20; $i++) {
    App\Note::create(['text' => "Note $i"]);
}
$app['blade.compiler']->compile(resource_path('views/home.blade.php'));
