<?php

declare(strict_types=1);

namespace App;

use Illuminate\Database\Eloquent\Model;

final class Note extends Model
{
    public $timestamps = false;
    protected $fillable = ['text'];

    protected static function booted(): void
    {
        self::saving(static function (self $note): bool {
            request()->attributes->set('calls', request()->attributes->getInt('calls') + 1);

            return $note->text !== null;
        });
    }
}
