<?php
// Writes the same body as nginx's "return 200" baseline.

declare(strict_types=1);

echo 'Hello, World!';
