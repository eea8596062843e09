<?php
// Writes the bulk of the two training sites. An application loads hundreds of files for a request, and
// runs most of their code once, so that loading, linking and cache misses of the VM are much of its time.
declare(strict_types=1);

const SERVICE_COUNT = 60;
const PLUGIN_COUNT = 60;

const SERVICE_INTERFACE = <<<'PHP'
    namespace Shop\Service;
    interface Contract@ { public const PRIORITY = @; public function describe(string $prefix = ''): string; }
    PHP;

const SERVICE_BASE = <<<'PHP'
    namespace Shop\Service;
    use Shop\{Container, HasOptions};
    abstract class Base@ implements Contract@, \Countable
    {
        use HasOptions;
        protected const DEFAULTS = ['enabled' => true, 'priority' => self::PRIORITY, 'tags' => ['web', 'tag@']];
        protected static array $instances = [];
        protected ?string $description = null;
        public function __construct(protected Container $container, array $options = [])
        {
            $this->options = array_replace(static::DEFAULTS, $options);
            static::$instances[static::class] = true;
        }
        public function count(): int { return \count($this->options); }
        public function describe(string $prefix = ''): string
        {
            return $this->description ??= $prefix . strtolower(substr(strrchr(static::class, '\\'), 1));
        }
    }
    PHP;

const SERVICE = <<<'PHP'
    namespace Shop\Service;
    use Shop\{Bag, Container, Event, Subscriber};
    final class Service@ extends Base@ implements Subscriber
    {
        private Bag $state;
        private int $callCount = 0;
        public function __construct(Container $container, private readonly ?Base# $previous = null, array $options = [])
        {
            parent::__construct($container, $options + ['name' => 'service.@']);
            $this->state = new Bag(['Created-By' => __CLASS__]);
        }
        public static function getSubscriptions(): array { return ['event.%' => ['handle', self::PRIORITY % 5]]; }
        public function handle(Event $event, string $name): void
        {
            ++$this->callCount;
            if (!$this->getOption('enabled', false) || $event->isStopped() || $this->state->has($name)) {
                return;
            }
            $this->state->set($name, [$this->callCount, $event->request->getPath()]);
            if (null !== $this->previous && !$this->previous instanceof self && \count($this->previous) > 2) {
                $event->request->attributes[$this->describe('_')] = $this->previous->describe();
            }
            $event->request->attributes['locale'] ??= $this->container->getParameter('locales')[0];
        }
    }
    PHP;

const PLUGIN = <<<'PHP'
    if (!defined('SITE_ROOT')) { exit; }
    define('PLUGIN_@_PATH', dirname(__FILE__) . '/');
    class Widget_@ extends Widget
    {
        public mixed $settings = ['title' => 'Widget @', 'count' => @, 'style' => ['color' => ['text' => '#0@'], 'spacing' => ['gap' => '@px']]];
    }
    function plugin_@_filter(mixed $value, mixed $context = null): mixed
    {
        static $options;
        global $site;
        if (empty($options)) { $options = parse_arguments(get_setting('plugin_@'), ['enabled' => false, 'suffix' => '']); }
        if (!$options['enabled'] || !is_string($value) || isset($site->disabled[__FUNCTION__])) { return $value; }
        return false === strpos($value, '[@]') ? $value : str_replace('[@]', $options['suffix'], $value);
    }
    function plugin_@_init(): void
    {
        $GLOBALS['widgets']['widget-@'] = new Widget_@(create_slug(translate('Widget @')), ['description' => translate('Shows posts')]);
    }
    if (!function_exists('plugin_@_version')) { function plugin_@_version(): string { return '1.@'; } }
    add_hook('init', 'plugin_@_init', @ % 3);
    add_hook(['content', 'title', 'link', 'setting_home', 'footer', 'admin'][@ % 6], 'plugin_@_filter', 10, 2);
    PHP;

// In a template, @ is the index, # the previous index, and % after a dot the index modulo 4.
function write_source(string $path, string $template, int $index): void
{
    $replacements = ['@' => $index, 'Base#' => 'Base' . max(0, $index - 1), '.%' => '.' . $index % 4];
    file_put_contents(__DIR__ . "/$path", "<?php\n" . strtr($template, $replacements));
}

function write_data(string $path, array $data): void
{
    file_put_contents(__DIR__ . "/$path", '<?php return ' . var_export($data, true) . ';');
}

mkdir(__DIR__ . '/src');
mkdir(__DIR__ . '/plugins');
$classMap = $settings = $posts = $styles = [];
for ($index = 0; $index < SERVICE_COUNT; $index++) {
    foreach (['Contract' => SERVICE_INTERFACE, 'Base' => SERVICE_BASE, 'Service' => SERVICE] as $kind => $template) {
        write_source("src/$kind$index.php", $template, $index);
        $classMap["Shop\\Service\\$kind$index"] = __DIR__ . "/src/$kind$index.php";
    }
}
for ($index = 0; $index < PLUGIN_COUNT; $index++) {
    $unusedFunctions = array_map(fn (int $number): string => "function plugin_@_api_$number(): int { return $number; }", range(0, 20));
    write_source("plugins/plugin$index.php", PLUGIN . implode("\n", $unusedFunctions), $index);
    $settings["plugin_$index"] = $index % 4 ? serialize(['enabled' => $index % 3 > 0, 'suffix' => "#$index"]) : "enabled=1&suffix=no+$index";
    $styles["block/type-$index"] = ['color' => ['text' => "var:preset|color|shade$index"], 'spacing' => ['gap' => "{$index}px", 'scale' => 1.5], 'wide' => $index % 2 === 0];
}
for ($index = 1; $index <= 12; $index++) {
    $posts[] = [
        'id' => (string) $index, 'title' => "Café & \"News\" no. $index", 'date' => sprintf('2024-05-%02d 10:30:00', $index),
        'tags' => $index % 2 ? 'news,local' : 'news, Long Read', 'price' => $index * 3.25, 'parent' => $index % 5 ? null : 1,
        'content' => str_repeat("<!-- block {\"level\":$index} --><p class=\"lead\">It's [$index] a <a href=\"/post/$index?a=1&b=2\">link</a> -- and more...</p>\n\n", 1 + $index % 3),
    ];
}
write_data('class-map.php', $classMap);
write_data('settings.php', $settings + ['home' => 'http://training.test/', 'date_format' => 'F j, Y']);
write_data('posts.php', $posts);
file_put_contents(__DIR__ . '/styles.json', json_encode($styles, JSON_PRETTY_PRINT));
echo "complete\n";
