<?php
// Reads the whole request body and prints its length.

declare(strict_types=1);

$input = fopen('php://input', 'rb');
$length = 0;
while (!feof($input)) {
    $length += strlen(fread($input, 65536));
}
echo "received $length bytes";
