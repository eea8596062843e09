<?php
// Classic mode: the whole script runs for each request, as under php-fpm.
//   rapira serve --classic index.php

declare(strict_types=1);

header('Content-Type: text/plain');
echo "Hello from classic mode.\n";
