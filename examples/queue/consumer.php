<?php
// A queue consumer. Recycling, reloads and shutdowns stop it only between two jobs.
//   rapira work --config rapira.toml

declare(strict_types=1);

require __DIR__.'/Queue.php';

$queue = new Queue();

while (Rapira\keep_running()) {
    $job = $queue->claim();
    if ($job === null) {
        usleep(200_000);
        continue;
    }
    $queue->finish($job, hash('sha256', $job->payload));
    echo "job $job->id done\n";
}
