<?php

declare(strict_types=1);

namespace App;

use Illuminate\Auth\GenericUser;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\{Auth, Cookie, DB, Session, URL, View};

/** Stores a name in each kind of request state that Laravel has, and reads that state. */
final class StateController
{
    private ?string $name = null;

    /** @return array<string, ?string> */
    public function __invoke(Request $request, string $action): array
    {
        return $action === 'remember' ? $this->remember($request) : $this->recall();
    }

    /** @return array<string, ?string> */
    private function remember(Request $request): array
    {
        $name = $this->name = $request->query('name');
        Auth::setUser(new GenericUser(['id' => $name]));
        Session::put(['login' => $name, 'name' => $name]);
        Cookie::queue('visitor', $name);
        View::share('visitor', $name);
        URL::defaults(['visitor' => $name]);
        config(['app.visitor' => $name]);
        app()->setLocale($name);
        foreach (['booted', 'singleton', 'scoped'] as $kind) {
            app("visitor.$kind")->name = $name;
        }
        DB::beginTransaction();
        Note::whereKey(1)->update(['text' => $name]);
        $state = $this->recall();
        if ($request->query('ending') === 'exit') {
            exitWith($state);
        }
        DB::rollBack();

        return $state;
    }

    /** @return array<string, ?string> */
    private function recall(): array
    {
        return [
            'controller' => $this->name,
            'user' => Auth::id(),
            'session' => Session::get('name'),
            'cookie' => Cookie::queued('visitor')?->getValue(),
            'shared' => View::shared('visitor'),
            'url' => URL::getDefaultParameters()['visitor'] ?? null,
            'config' => config('app.visitor'),
            'locale' => app('translator')->getLocale(),
            'booted' => app('visitor.booted')->name,
            'singleton' => app('visitor.singleton')->name,
            'scoped' => app('visitor.scoped')->name,
            'uncommitted' => Note::find(1)->text,
        ];
    }
}
