<?php

declare(strict_types=1);

final class Job
{
    public function __construct(public readonly int $id, public readonly string $payload)
    {
    }
}

// A queue in one SQLite file, which any number of processes may share.
final class Queue
{
    // A job whose consumer was killed can be claimed again after this many seconds.
    private const LEASE_SECONDS = 300;

    private readonly PDO $db;

    public function __construct(string $path = __DIR__.'/queue.sqlite')
    {
        // SQLite ignores its busy timeout while a new database switches to WAL mode, so flock() serializes
        // the setup. The lock is released when $lock goes out of scope.
        $lock = fopen(__FILE__, 'r');
        flock($lock, LOCK_EX);
        $this->db = new PDO("sqlite:$path");
        $this->db->exec('
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS jobs (
                id INTEGER PRIMARY KEY,
                payload TEXT NOT NULL,
                attempts INTEGER NOT NULL DEFAULT 0,
                leased_until INTEGER NOT NULL DEFAULT 0,
                result TEXT
            );
            CREATE INDEX IF NOT EXISTS open_jobs ON jobs (id) WHERE result IS NULL');
    }

    public function push(string ...$payloads): void
    {
        $insert = $this->db->prepare('INSERT INTO jobs (payload) VALUES (?)');
        $this->db->beginTransaction();
        foreach ($payloads as $payload) {
            $insert->execute([$payload]);
        }
        $this->db->commit();
    }

    // A single statement selects and leases the job, so two consumers cannot claim the same job.
    public function claim(): ?Job
    {
        $claim = $this->db->prepare('
            UPDATE jobs SET attempts = attempts + 1, leased_until = :until
            WHERE id = (SELECT id FROM jobs WHERE result IS NULL AND leased_until < :now ORDER BY id LIMIT 1)
            RETURNING id, payload');
        $claim->execute(['now' => time(), 'until' => time() + self::LEASE_SECONDS]);
        $rows = $claim->fetchAll(PDO::FETCH_ASSOC);

        return $rows === [] ? null : new Job(...$rows[0]);
    }

    public function finish(Job $job, string $result): void
    {
        $this->db->prepare('UPDATE jobs SET result = ? WHERE id = ?')->execute([$result, $job->id]);
    }
}
