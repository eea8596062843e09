<?php

declare(strict_types=1);

namespace App;

use Illuminate\Auth\GenericUser;
use Illuminate\Foundation\Support\Providers\RouteServiceProvider;
use Illuminate\Http\Request;

final class Provider extends RouteServiceProvider
{
    public function boot(): void
    {
        $this->app->singleton('visitor.booted', Visitor::class);
        $this->app->singleton('visitor.singleton', Visitor::class);
        $this->app->scoped('visitor.scoped', Visitor::class);
        $this->app['auth']->viaRequest('named', static function (Request $request): ?GenericUser {
            $name = $request->session()->get('login');

            return $name === null ? null : new GenericUser(['id' => $name]);
        });
        // Real providers resolve such services while booting, which makes them harder to reset.
        array_map($this->app->make(...), ['visitor.booted', 'visitor.scoped']);
        $this->app['session']->driver();
        $this->app['auth']->guard();
        $this->routes(static fn (): mixed => require base_path('routes.php'));
    }
}
