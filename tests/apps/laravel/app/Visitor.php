<?php

declare(strict_types=1);

namespace App;

final class Visitor
{
    public ?string $name = null;
}
