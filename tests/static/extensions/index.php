<?php
// Runs the function probe_NAME for ?probe=NAME. extensions.sh has the expected results.

declare(strict_types=1);

function get_port(string $service): int
{
    return json_decode(file_get_contents(__DIR__.'/../ports.json'), true)[$service];
}

function encode_image(callable $encoder): string
{
    ob_start();
    $encoder(imagescale(imagecreatetruecolor(64, 48), 32));
    return ob_get_clean();
}

function probe_pdo_pgsql(): string
{
    $dsn = sprintf('pgsql:host=127.0.0.1;port=%d;sslmode=verify-full;sslrootcert=%s/../server.crt', get_port('postgresql'), __DIR__);
    $database = new PDO($dsn, 'postgres', 'fixture');
    $database->exec('CREATE TEMPORARY TABLE people (name text PRIMARY KEY, age integer)');
    $insert = $database->prepare('INSERT INTO people VALUES (?, ?)');
    $insert->execute(['Zoë', 42]);
    $row = $database->query("SELECT name, age, left(version, 3) FROM people, pg_stat_ssl WHERE pid = pg_backend_pid()")->fetch(PDO::FETCH_NUM);
    try {
        $insert->execute(['Zoë', 43]);
    } catch (PDOException $exception) {
        $row[] = $exception->getCode();
    }
    return implode(' ', $row);
}

function probe_redis(): string
{
    $redis = new Redis();
    $redis->connect('127.0.0.1', get_port('redis'));
    $redis->setOption(Redis::OPT_SERIALIZER, Redis::SERIALIZER_JSON);
    $redis->set('person', ['name' => 'Zoë']);
    return json_encode($redis->get('person'), JSON_UNESCAPED_UNICODE).' '.$redis->incr('counter');
}

function probe_redis_session(): int
{
    session_start(['save_handler' => 'redis', 'save_path' => 'tcp://127.0.0.1:'.get_port('redis')]);
    $count = $_SESSION['count'] = ($_SESSION['count'] ?? 0) + 1;
    session_write_close();
    return $count;
}

function probe_apcu(): int
{
    return apcu_inc('counter');
}

function probe_bcmath(): string
{
    return bcpow('2', '64');
}

function probe_exif(): int
{
    $segment = "Exif\0\0MM".pack('nNnnnNnnN', 42, 8, 1, 0x112, 3, 1, 6, 0, 0); // one tag: Orientation = 6
    $jpeg = substr_replace(encode_image(imagejpeg(...)), pack('nn', 0xffe1, strlen($segment) + 2).$segment, 2, 0);
    return exif_read_data('data://image/jpeg;base64,'.base64_encode($jpeg))['Orientation'];
}

function probe_gd(): string
{
    $results = [];
    foreach (array_map(encode_image(...), ['imagejpeg', 'imagepng', 'imagewebp']) as $bytes) {
        $image = imagecreatefromstring($bytes);
        $results[] = getimagesizefromstring($bytes)['mime'].' '.imagesx($image).'x'.imagesy($image);
    }
    return implode(' ', $results);
}

function probe_freetype(): string
{
    $image = imagecreatetruecolor(40, 40);
    imagettftext($image, 30, 0, 0, 30, 0xffffff, __DIR__.'/../font.ttf', '█');
    return imagecolorat($image, 15, 15) === 0xffffff ? 'drawn' : 'blank';
}

function probe_gettext(): string
{
    putenv('LOCPATH='.__DIR__.'/../locale');
    setlocale(LC_ALL, 'de_DE.UTF-8');
    bindtextdomain('app', __DIR__.'/../locale');
    return dgettext('app', 'Greetings');
}

function probe_intl(): string
{
    $words = ['z', 'ä', 'a'];
    (new Collator('de'))->sort($words);
    return implode(' ', [
        MessageFormatter::formatMessage('de', '{0,number,#,##0.00}', [1234.5]),
        (new IntlDateFormatter('de', timezone: 'Europe/Berlin', pattern: "EEEE, d. MMMM y 'um' HH:mm"))->format(strtotime('2024-07-01 12:00 UTC')),
        idn_to_ascii('bücher.test'),
        transliterator_transliterate('Cyrillic-Latin', 'Москва'),
        implode(',', $words),
    ]);
}

function probe_sockets(): string
{
    socket_create_pair(AF_UNIX, SOCK_STREAM, 0, $sockets);
    socket_write($sockets[0], 'ping');
    return socket_read($sockets[1], 4);
}

function probe_sqlite3(): int
{
    return (new SQLite3(':memory:'))->querySingle('SELECT 6 * 7');
}

function probe_zip(): string
{
    $path = tempnam(sys_get_temp_dir(), 'zip');
    $archive = new ZipArchive();
    $archive->open($path, ZipArchive::OVERWRITE);
    $archive->addFromString('file.txt', 'secret text');
    $archive->setEncryptionName('file.txt', ZipArchive::EM_AES_256, 'fixture');
    $archive->close();
    $archive->open($path);
    $archive->setPassword('fixture');
    return $archive->getFromName('file.txt');
}

function probe_huge_pages(): string
{
    preg_match('/^ShmemPmdMapped: *(\d+) kB/m', file_get_contents('/proc/self/smaps_rollup'), $match);
    $hugeBytes = $match[1] * 1024;
    $usedBytes = opcache_get_status(false)['memory_usage']['used_memory'];
    return $hugeBytes > 0 && $hugeBytes <= $usedBytes + (2 << 20)
        ? 'huge pages cover only the used memory'
        : "$hugeBytes bytes are in huge pages, and $usedBytes are used";
}

echo ('probe_'.$_GET['probe'])();
