<?php

declare(strict_types=1);

return ['default' => 'db', 'connections' => ['db' => ['driver' => 'sqlite', 'database' => storage_path('db.sqlite')]]];
