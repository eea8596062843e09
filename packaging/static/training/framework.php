<?php
// A request to an object-oriented application: autoloading, a container, events, routing, models, and HTML or JSON.
namespace Shop;

function register_services(Container $container, Dispatcher $dispatcher): void
{
    $previous = null;
    for ($index = 0; class_exists($class = "Shop\\Service\\Service$index"); $index++) {
        if ($index % 4) {
            $container[$class] = static fn (Container $container): object => new $class($container, $previous, ['enabled' => $index % 7 > 0]);
        }
        $service = $previous = $container[$class];
        if (is_subclass_of($service, Subscriber::class) && isset($container[$class])) {
            foreach ($class::getSubscriptions() as $name => [$method, $priority]) {
                $dispatcher->addListener($name, $index % 2 ? [$service, $method] : $service->$method(...), $priority);
            }
        }
    }
}

function match_route(Request $request): array
{
    foreach (['home' => '/', 'cart' => '/cart/{id}', 'api' => '/api/{resource}', 'product' => '/products/{id}'] as $name => $path) {
        $pattern = preg_replace_callback('/\\\\\{(\w+)\\\\\}/', fn (array $match): string => "(?P<$match[1]>[^/]+)", preg_quote($path, '#'));
        if (preg_match(sprintf('#^%s$#sD', $pattern), $request->getPath(), $matches)) {
            return ['route' => $name] + array_filter($matches, 'is_string', ARRAY_FILTER_USE_KEY);
        }
    }
    throw new RouteNotFoundException(sprintf('No route matches "%s".', $request->getPath()), Status::NotFound->value);
}

function run_controller(Request $request): string
{
    $request->attributes += match_route($request);
    $products = (new Collection(require __DIR__ . '/posts.php'))
        ->map(fn (array $row): Model => Model::fill($row))
        ->filter(fn (Model $product): bool => !isset($product->parent) && $product->price > 5.0)
        ->sortBy('title');
    if ('api' === $request->attributes['route']) {
        return json_encode(['data' => $products, 'links' => ['next' => '?' . http_build_query($request->query)]], JSON_THROW_ON_ERROR);
    }
    if (function_exists('session_start') && session_start()) {
        $_SESSION['recent'] = array_slice([$request->getPath(), ...$_SESSION['recent'] ?? []], 0, 5);
        $_SESSION['token'] = hash_hmac('sha256', bin2hex(random_bytes(16)), base64_encode(serialize($request->cookies)));
    }
    return new Template(function (array $variables): void {
        extract($variables, EXTR_SKIP);
        foreach ($products as $index => $product) {
            echo '<tr class="', $index % 2 ? 'odd' : 'even', '"><td>', self::escape($product->title), '</td><td>';
            echo self::escape($product->tags), '</td><td>' . number_format($product->price * 1.19, 2) . "</td><td>$languages[0]</td></tr>\n";
        }
    }, ['products' => $products, 'languages' => $request->getPreferences('Accept-Language')]);
}

function handle_request(Request $request): void
{
    $container = new Container(['locales' => ['en', 'de'], 'http' => ['cache' => ['max_age' => 60]], 'start' => microtime(true)]);
    $dispatcher = $container[Dispatcher::class];
    register_services($container, $dispatcher);
    $pipeline = array_reduce(
        array_reverse(['event.0', 'event.1', 'event.2']),
        fn (\Closure $next, string $name): \Closure => fn (Request $request): string => $next($dispatcher->dispatch(new Event($request), $name)->request),
        run_controller(...),
    );
    try {
        [$status, $body] = [Status::Found, $pipeline($request)];
    } catch (RouteNotFoundException $exception) {
        [$status, $body] = [Status::from($exception->getCode()), Template::escape($exception->getMessage())];
    }
    $headers = new Bag(['Content-Type' => $request->getPreferences('Accept')[0], 'Date' => gmdate(DATE_RFC2822), 'ETag' => md5($body)]);
    $headers->set('Cache-Control', 'private, max-age=' . $container->getParameter('http.cache.max_age'));
    foreach (headers_sent() ? [] : $headers as $name => $values) {
        header(ucwords($name, '-') . ': ' . implode(', ', $values), 0 === strcasecmp($name, 'Content-Type'), $status->value);
    }
    setcookie('visited', (string) time(), ['path' => '/', 'httponly' => true, 'samesite' => 'Lax']);
    echo $body;
    $dispatcher->dispatch(new Event($request), 'event.3');
}

if (!class_exists(Container::class, false)) {
    require_once __DIR__ . '/components.php';
}
$classMap = require __DIR__ . '/class-map.php';
spl_autoload_register(static function (string $class) use ($classMap): void {
    if (isset($classMap[$class])) {
        include $classMap[$class];
    }
}, prepend: true);
error_reporting(-1);
ini_set('default_charset', 'UTF-8');
date_default_timezone_set('UTC');
set_error_handler(static fn (int $level, string $message): never => throw new \ErrorException($message, 0, $level));
register_shutdown_function(static fn (): int => print "\ncomplete\n");
handle_request(new Request($_GET, $_COOKIE, $_SERVER));
