<?php
// make-png.php FILE WIDTH HEIGHT writes random pixels, so the file has about 3 bytes per pixel.

declare(strict_types=1);

function encodeChunk(string $type, string $data): string
{
    return pack('N', strlen($data)).$type.$data.pack('N', crc32($type.$data));
}

[$file, $width, $height] = [$argv[1], (int) $argv[2], (int) $argv[3]];
$rows = '';
for ($y = 0; $y < $height; $y++) {
    $rows .= "\0".random_bytes(3 * $width);
}
$header = pack('NNC5', $width, $height, 8, 2, 0, 0, 0);
file_put_contents($file, "\x89PNG\r\n\x1a\n".encodeChunk('IHDR', $header).encodeChunk('IDAT', gzcompress($rows, 1)).encodeChunk('IEND', ''));
