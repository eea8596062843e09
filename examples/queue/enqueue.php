<?php
// Adds one job for each argument.
//   rapira run enqueue.php first second

declare(strict_types=1);

require __DIR__.'/Queue.php';

(new Queue())->push(...array_slice($argv, 1));
