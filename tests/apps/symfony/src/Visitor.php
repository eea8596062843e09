<?php

declare(strict_types=1);

namespace App;

use Symfony\Contracts\Service\ResetInterface;

/** A service that holds one visitor's data until the services_resetter runs. */
final class Visitor implements ResetInterface
{
    public ?string $name = null;

    public function reset(): void
    {
        $this->name = null;
    }
}
