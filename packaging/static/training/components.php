<?php
// The classes of framework.php: a container, events, a request, collections, models and templates.
namespace Shop;

enum Status: int
{
    case Found = 200;
    case NotFound = 404;
}

interface Subscriber
{
    public static function getSubscriptions(): array;
}

trait HasOptions
{
    protected array $options = [];

    public function getOption(string $name, mixed $default = null): mixed
    {
        return \array_key_exists($name, $this->options) ? $this->options[$name] : $default;
    }
}

final class RouteNotFoundException extends \RuntimeException
{
}

class Bag implements \IteratorAggregate, \Countable
{
    protected array $values = [];

    public function __construct(array $values = [])
    {
        foreach ($values as $name => $value) {
            $this->set($name, $value);
        }
    }

    private static function normalizeName(string $name): string
    {
        return strtr($name, '_ABCDEFGHIJKLMNOPQRSTUVWXYZ', '-abcdefghijklmnopqrstuvwxyz');
    }

    public function set(string $name, string|array|null $value): static
    {
        $this->values[self::normalizeName($name)] = \is_array($value) ? array_values($value) : [$value];
        return $this;
    }

    public function get(string $name, ?string $default = null): ?string
    {
        return $this->has($name) ? (string) $this->values[self::normalizeName($name)][0] : $default;
    }

    public function has(string $name): bool
    {
        return isset($this->values[self::normalizeName($name)]);
    }

    public function getIterator(): \ArrayIterator
    {
        return new \ArrayIterator($this->values);
    }

    public function count(): int
    {
        return \count($this->values);
    }
}

final class Request
{
    public array $attributes = [];
    public Bag $headers;
    private ?string $path = null;

    public function __construct(public readonly array $query, public readonly array $cookies, private array $server)
    {
        $this->headers = new Bag();
        foreach ($server as $name => $value) {
            if (str_starts_with($name, 'HTTP_')) {
                $this->headers->set(substr($name, 5), $value);
            }
        }
    }

    public function getPath(): string
    {
        if (null === $this->path) {
            $this->path = '/' . ltrim(rawurldecode(parse_url($this->server['REQUEST_URI'], PHP_URL_PATH)), '/');
        }
        return $this->path;
    }

    public function getPreferences(string $header): array
    {
        $weights = [];
        foreach (preg_split('/\s*,\s*/', $this->headers->get($header, ''), -1, PREG_SPLIT_NO_EMPTY) as $item) {
            [$value, $weight] = array_pad(explode(';q=', $item, 2), 2, '1');
            $weights[trim($value)] = (float) $weight;
        }
        arsort($weights);
        return array_keys($weights);
    }
}

final class Event
{
    private bool $stopped = false;

    public function __construct(public Request $request)
    {
    }

    public function isStopped(): bool
    {
        return $this->stopped;
    }
}

final class Dispatcher
{
    private array $listeners = [];

    public function addListener(string $name, callable $listener, int $priority = 0): void
    {
        $this->listeners[$name][$priority][] = $listener;
    }

    public function dispatch(object $event, string $name): object
    {
        if (!empty($this->listeners[$name])) {
            krsort($this->listeners[$name]);
            foreach (array_merge(...$this->listeners[$name]) as $listener) {
                $listener($event, $name, $this);
            }
        }
        return $event;
    }
}

final class Container implements \ArrayAccess
{
    private array $factories = [];
    private array $instances = [];
    private array $resolving = [];

    public function __construct(private array $parameters)
    {
        $this->instances[self::class] = $this;
    }

    public function getParameter(string $path): mixed
    {
        $value = $this->parameters;
        foreach (explode('.', $path) as $segment) {
            if (!is_array($value) || !array_key_exists($segment, $value)) {
                return null;
            }
            $value = $value[$segment];
        }
        return $value;
    }

    public function offsetExists(mixed $id): bool
    {
        return isset($this->instances[$id]) || isset($this->factories[$id]);
    }

    public function offsetSet(mixed $id, mixed $factory): void
    {
        $shared = true;
        unset($this->instances[$id]);
        $this->factories[$id] = compact('factory', 'shared');
    }

    public function offsetUnset(mixed $id): void
    {
        unset($this->instances[$id], $this->factories[$id]);
    }

    public function offsetGet(mixed $id): mixed
    {
        return $this->instances[$id] ?? ($this->instances[$id] = $this->build($id));
    }

    private function build(string $id): object
    {
        $this->resolving[] = $id;
        try {
            if (isset($this->factories[$id]) && $this->factories[$id]['factory'] instanceof \Closure) {
                return $this->factories[$id]['factory']($this, end($this->resolving));
            }
            $class = new \ReflectionClass($id);
            $arguments = [];
            foreach ($class->isInstantiable() ? $class->getConstructor()?->getParameters() ?? [] : [] as $parameter) {
                $type = $parameter->getType();
                $arguments[] = $parameter->isDefaultValueAvailable() || !$type instanceof \ReflectionNamedType || $type->isBuiltin()
                    ? $parameter->getDefaultValue()
                    : $this[$type->getName()];
            }
            return $class->newInstanceArgs($arguments);
        } finally {
            array_pop($this->resolving);
        }
    }
}

final class Collection implements \IteratorAggregate, \JsonSerializable
{
    public function __construct(private array $items = [])
    {
    }

    public function map(callable $callback): static
    {
        $keys = array_keys($this->items);
        return new static(array_combine($keys, array_map($callback, $this->items, $keys)));
    }

    public function filter(?callable $callback = null): static
    {
        return new static(array_filter($this->items, $callback));
    }

    public function sortBy(string $name): static
    {
        $sorted = clone $this;
        usort($sorted->items, static fn (Model $left, Model $right): int => $left->$name <=> $right->$name);
        return $sorted;
    }

    public function getIterator(): \Generator
    {
        foreach ($this->items as $key => $item) {
            yield $key => $item;
        }
    }

    public function jsonSerialize(): array
    {
        return array_values($this->items);
    }
}

class Model implements \JsonSerializable
{
    protected static array $accessorNames = [];
    protected array $attributes = [];
    protected array $casts = ['id' => 'int', 'price' => 'float', 'date' => 'date'];

    public static function __callStatic(string $method, array $arguments): mixed
    {
        return (new static())->{$method . 'Attributes'}(...$arguments);
    }

    public function fillAttributes(array $attributes): static
    {
        foreach (array_diff_key($attributes, array_flip(['content'])) as $name => $value) {
            $this->$name = $value;
        }
        return $this;
    }

    public function __set(string $name, mixed $value): void
    {
        $this->attributes[$name] = $value;
    }

    public function __isset(string $name): bool
    {
        return !is_null($this->attributes[$name] ?? null);
    }

    public function __get(string $name): mixed
    {
        $accessor = static::$accessorNames[$name] ??= 'get' . str_replace(' ', '', ucwords(str_replace(['-', '_'], ' ', $name)));
        $value = method_exists($this, $accessor) ? $this->$accessor() : $this->attributes[$name];
        return match ($this->casts[$name] ?? null) {
            'int' => (int) $value,
            'float' => round($value, 2),
            'date' => \DateTimeImmutable::createFromFormat('Y-m-d H:i:s', $value, new \DateTimeZone('UTC'))->format(DATE_ATOM),
            default => $value,
        };
    }

    protected function getTags(): array
    {
        return array_unique(array_map('trim', explode(',', $this->attributes['tags'])));
    }

    public function jsonSerialize(): array
    {
        return array_reduce(array_keys($this->attributes), fn (array $all, string $name): array => $all + [$name => $this->$name], []);
    }
}

final class Template implements \Stringable
{
    public function __construct(private \Closure $body, private array $variables)
    {
    }

    public static function escape(mixed $value): string
    {
        return htmlspecialchars(is_iterable($value) ? implode(', ', $value) : (string) $value, ENT_QUOTES | ENT_SUBSTITUTE, 'UTF-8');
    }

    public function __toString(): string
    {
        ob_start();
        \Closure::bind($this->body, $this, self::class)(array_merge(['level' => ob_get_level()], $this->variables));
        return ltrim(ob_get_clean());
    }
}
