<?php

declare(strict_types=1);

return ['driver' => 'file', 'files' => storage_path('sessions'), 'lifetime' => 120, 'expire_on_close' => false,
    'encrypt' => false, 'lottery' => [0, 100], 'cookie' => 'workload_session', 'path' => '/',
    'domain' => null, 'secure' => false, 'http_only' => true, 'same_site' => 'lax'];
