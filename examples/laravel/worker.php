<?php
// Laravel without Octane in worker mode. With Octane, use: rapira serve public/frankenphp-worker.php --root public
// Copy this file and rapira.toml to the project's root directory.
//
// After each request, the properties of the container and of each service in it are restored to their
// values after boot. This discards everything that the request resolved or changed: guards, session,
// queued cookies, scoped instances, shared view data, config and terminating callbacks. It does not reset
// static properties, event listeners, or objects nested in a service that was resolved during boot.

declare(strict_types=1);

use Illuminate\Contracts\Http\Kernel;
use Illuminate\Foundation\Application;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\Facade;

// These services keep their state: open connections, and the listeners that a model registers only on its first use.
const PERSISTENT_SERVICES = ['db', 'redis', 'events'];

// These services are built once. Any other service that boot did not resolve is built by each request that uses it.
const PREBUILT_SERVICES = ['auth', 'cookie', 'log', 'session', 'translator', 'url', 'view'];

/** Returns a closure that restores the current property values of $object. */
function checkpoint(object $object): Closure
{
    $save = function (): Closure {
        $saved = get_object_vars($this);

        return function () use ($saved): void {
            foreach (get_object_vars($this) as $name => $value) {
                if (!array_key_exists($name, $saved)) {
                    unset($this->$name);
                } elseif ($value !== $saved[$name]) {
                    $this->$name = $saved[$name];
                }
            }
        };
    };

    return $save->call($object);
}

/** @return list<Closure> a checkpoint of the container, and one of each service that is not in PERSISTENT_SERVICES */
function checkpointServices(Application $app): array
{
    $persistent = array_map($app->make(...), array_filter(PERSISTENT_SERVICES, $app->bound(...)));
    $checkpoints = [];
    foreach ((fn (): array => $this->instances)->call($app) as $service) {
        if (is_object($service) && (new ReflectionObject($service))->isUserDefined() && !in_array($service, $persistent, true)) {
            $checkpoints[spl_object_id($service)] ??= checkpoint($service);
        }
    }

    return array_values($checkpoints);
}

/** Discards per-request services that a provider resolved during boot. A checkpoint would share them between users. */
function forgetVisitorServices(Application $app): void
{
    $app['auth']->forgetGuards();
    $app['session']->forgetDrivers();
    array_map($app['log']->forgetChannel(...), array_keys($app['log']->getChannels()));
    array_map($app->forgetInstance(...), ['auth.driver', 'session.store', 'redirect']);
    $app->forgetScopedInstances();
    Facade::clearResolvedInstances();
}

/** Resets the request state that the checkpoints do not cover. */
function cleanUp(Application $app, string $locale): void
{
    $app['router']->current()?->flushController();
    foreach ($app['db']->getConnections() as $connection) {
        $connection->rollBack(0);
        $connection->flushQueryLog();
        $connection->forgetRecordModificationState();
    }
    if ($app->getLocale() !== $locale) {
        $app->setLocale($locale); // The resulting event also resets Carbon's static locale.
    }
    Facade::clearResolvedInstances();
}

require __DIR__.'/vendor/autoload.php';

$app = require __DIR__.'/bootstrap/app.php';
$app->instance('request', Request::create('/')); // Providers expect a request instance during boot.
$kernel = $app->make(Kernel::class);
$kernel->bootstrap();
$app->loadDeferredProviders();
array_map($app->make(...), PREBUILT_SERVICES);
forgetVisitorServices($app);
$locale = $app->getLocale();
$checkpoints = checkpointServices($app);

// A client disconnect must not abort the kernel in the middle of a request.
ignore_user_abort(true);

$handler = static function () use ($kernel): void {
    $request = Request::capture();
    $response = $kernel->handle($request);
    $response->send();
    $kernel->terminate($request, $response);
};

while (Rapira\handle_request($handler)) {
    cleanUp($app, $locale);
    foreach ($checkpoints as $restore) {
        $restore();
    }
}
