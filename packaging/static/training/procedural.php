<?php
// A request to a procedural application: plugins, hooks, globals, nested arrays and text filters.

#[AllowDynamicProperties]
class Widget
{
    public mixed $id;
    public mixed $settings = [];

    public function __construct(mixed $id, mixed $arguments = [])
    {
        $this->id = empty($id) ? strtolower(get_class($this)) : $id;
        foreach (parse_arguments($arguments, ['classname' => 'widget_' . $this->id, 'public' => true]) as $name => $value) {
            $this->$name = $value;
        }
        add_hook('sidebar', [$this, 'render']);
    }

    public function render(mixed $html): mixed
    {
        if ($this->settings['count'] % 3 == 0 && property_exists($this, 'classname')) {
            $html .= sprintf('<div id="%1$s" style="%2$s">%3$d</div>', escape_html($this->id), compile_styles($this->settings['style']), $this->settings['count']);
        }
        return $html;
    }
}

final class Hook
{
    public array $callbacks = [];
    private array $priorities = [];
    private int $depth = 0;

    public function apply(mixed $value, mixed $arguments): mixed
    {
        $depth = $this->depth++;
        $this->priorities[$depth] = array_keys($this->callbacks);
        $argumentCount = count($arguments);
        do {
            foreach ($this->callbacks[current($this->priorities[$depth])] as $callback) {
                $arguments[0] = $value;
                $value = call_user_func_array(
                    $callback['function'],
                    $callback['argument_count'] >= $argumentCount ? $arguments : array_slice($arguments, 0, (int) $callback['argument_count']),
                );
            }
        } while (false !== next($this->priorities[$depth]));
        unset($this->priorities[$depth]);
        $this->depth--;
        return $value;
    }
}

function add_hook(mixed $name, mixed $function, mixed $priority = 10, mixed $argumentCount = 1): void
{
    global $hooks;
    if (!isset($hooks[$name])) {
        $hooks[$name] = new Hook();
    }
    $id = is_string($function) ? $function : (is_object($function[0]) ? spl_object_hash($function[0]) . $function[1] : '');
    $isNewPriority = !isset($hooks[$name]->callbacks[$priority]);
    $hooks[$name]->callbacks[$priority][$id] = ['function' => $function, 'argument_count' => $argumentCount];
    if ($isNewPriority && count($hooks[$name]->callbacks) > 1) {
        ksort($hooks[$name]->callbacks, SORT_NUMERIC);
    }
}

function run_hook(mixed $name, mixed $value = null, mixed ...$arguments): mixed
{
    global $hooks, $hookCounts, $activeHooks;
    if (isset($hookCounts[$name])) {
        ++$hookCounts[$name];
    } else {
        $hookCounts[$name] = 1;
    }
    if (!isset($hooks[$name])) {
        return $value;
    }
    $activeHooks[] = $name;
    array_unshift($arguments, $value);
    $value = $hooks[$name]->apply($value, $arguments);
    array_pop($activeHooks);
    return $value;
}

function parse_arguments(mixed $arguments, mixed $defaults = []): mixed
{
    if (is_object($arguments)) {
        $parsed = get_object_vars($arguments);
    } elseif (is_array($arguments)) {
        $parsed = &$arguments;
    } else {
        parse_str($arguments, $parsed);
    }
    return is_array($defaults) && $defaults ? array_merge($defaults, $parsed) : $parsed;
}

function get_setting(mixed $name, mixed $default = false): mixed
{
    global $site;
    $name = is_scalar($name) ? trim($name) : $name;
    if (false !== run_hook("before_setting_{$name}", false, $name) || defined('SITE_INSTALLING') || !array_key_exists($name, $site->settings)) {
        return run_hook("default_{$name}", $default, func_num_args() > 1);
    }
    $value = $site->settings[$name];
    if (in_array($name, ['home', 'site_url', 'base'], true)) {
        $value = rtrim($value, '/\\');
    }
    if (strlen($value) >= 4 && ':' === $value[1] && '}' === substr($value, -1) && preg_match("/^{$value[0]}:[0-9]+:/s", $value)) {
        $value = @unserialize($value);
    }
    return run_hook('setting_' . $name, $value, $name);
}

function translate(mixed $text, mixed $domain = 'default'): mixed
{
    static $catalogs = ['default' => ['Shows posts' => 'Zeigt Beiträge']];
    return run_hook("translate_$domain", run_hook('translate', $catalogs[$domain][$text] ?? $text, $text, $domain));
}

function escape_html(mixed $text): mixed
{
    $text = (string) $text;
    if (0 === strlen($text) || 1 !== preg_match('/^./us', $text) || !preg_match('/[&<>"\']/', $text)) {
        return $text;
    }
    return run_hook('escape', htmlspecialchars($text, ENT_QUOTES, 'UTF-8', false), func_get_args());
}

function create_slug(mixed $title): mixed
{
    $title = strip_tags($title);
    for ($index = 0, $length = strlen($title); $index < $length; $index++) {
        if ((ord($title[$index]) & 0xe0) === 0xc0) {
            $title = strtr($title, ['é' => 'e', 'ä' => 'ae', 'ß' => 'ss']);
            break;
        }
    }
    return trim(preg_replace(['/[^a-z0-9 _-]/', '/[\s-]+/'], ['', '-'], strtolower($title)), '-');
}

function get_nested_value(mixed $array, mixed $path, mixed $default = null): mixed
{
    foreach ($path as $key) {
        if (!is_array($array) || (!is_string($key) && !is_int($key)) || !array_key_exists($key, $array)) {
            return $default;
        }
        $array = $array[$key];
    }
    return $array;
}

function set_nested_value(mixed &$array, mixed $path, mixed $value): void
{
    for ($index = 0; $index < count($path) - 1; ++$index) {
        if (!isset($array[$path[$index]]) || !is_array($array[$path[$index]])) {
            $array[$path[$index]] = [];
        }
        $array = &$array[$path[$index]];
    }
    $array[$path[$index]] = $value;
}

function compile_styles(mixed $style): mixed
{
    $declarations = [];
    foreach (['color' => ['color', 'text'], 'background' => ['color', 'background'], 'gap' => ['spacing', 'gap'], 'font' => ['font', 'size']] as $name => $path) {
        $value = get_nested_value($style, $path, '');
        if (empty($value) && !is_numeric($value)) {
            continue;
        }
        if (0 === strncmp($value, 'var:', 4)) {
            $value = 'var(--' . str_replace('|', '--', substr($value, strlen('var:'))) . ')';
        }
        $declarations[] = ['name' => $name, 'value' => $value];
    }
    return array_reduce($declarations, static fn (mixed $css, mixed $item): mixed => $css .= $item['name'] . ': ' . $item['value'] . ';', '');
}

function format_content(mixed $content): mixed
{
    preg_match_all('/<!-- block (?P<attributes>\{.*?\}) -->/s', $content, $blocks, PREG_SET_ORDER | PREG_OFFSET_CAPTURE);
    foreach (array_reverse($blocks) as $block) {
        [$comment, $offset] = $block[0];
        $content = substr_replace($content, str_repeat(' ', min(4, json_decode($block['attributes'][0], true)['level'])), $offset, strlen($comment));
    }
    $parts = preg_split('/(<[^>]*>)/', $content, -1, PREG_SPLIT_DELIM_CAPTURE | PREG_SPLIT_NO_EMPTY);
    foreach ($parts as &$part) {
        switch ($part[0]) {
            case '<':
                $part = stripos($part, 'href') === false ? $part : preg_replace_callback('/href="([^"]*)"/', 'format_link', $part);
                break;
            case "\n":
                break;
            default:
                $part = str_replace(['...', ' -- ', "'"], ['&#8230;', ' &#8212; ', '&#8217;'], $part);
        }
    }
    return implode('', $parts);
}

function format_link(mixed $match): mixed
{
    $url = parse_url(get_setting('home') . $match[1]);
    $query = array_map('urlencode', parse_arguments($url['query'] ?? ''));
    return 'href="' . escape_html(run_hook('link', "{$url['scheme']}://{$url['host']}{$url['path']}?" . http_build_query($query))) . '"';
}

function render_post(mixed $post): void
{
    $classes = array_unique(array_merge(['post', 'post-' . abs((int) $post->id)], array_map('create_slug', explode(',', $post->tags))));
    sort($classes);
    if ($post->parent != 0 || array_intersect($classes, ['sticky']) || false !== array_search('long-read', $classes)) {
        $classes = array_values(array_diff($classes, ['post']));
    }
    printf('<article class="%s" id="%s">', escape_html(join(' ', $classes)), create_slug($post->title));
    ?>
    <h2><?= escape_html(ucfirst(run_hook('title', $post->title, $post->id))) ?></h2>
    <time><?= date(get_setting('date_format'), strtotime($post->date)) ?></time>
    <?php
    echo run_hook('content', $post->content, $post), '</article>';
}

define('SITE_ROOT', __DIR__ . '/');
$site = (object) ['settings' => require SITE_ROOT . 'settings.php', 'disabled' => []];
$hooks = $hookCounts = $activeHooks = $widgets = [];
$_SERVER = array_map(static fn (mixed $value): mixed => is_string($value) ? addslashes($value) : $value, $_SERVER);
for ($index = 0; file_exists($path = SITE_ROOT . "plugins/plugin$index.php"); $index++) {
    if ($index % 2 && version_compare(PHP_VERSION, '8.0', '>=')) {
        require_once $path;
    } else {
        require $path;
    }
}
add_hook('content', 'format_content', 9);
run_hook('init');

$theme = [];
foreach (json_decode(file_get_contents(realpath(SITE_ROOT . 'styles.json')), true) as $name => $style) {
    set_nested_value($theme, ['styles', ...explode('/', $name)], array_intersect_key($style, array_fill_keys(['color', 'spacing'], null)));
}
$theme = array_replace_recursive($theme, ['styles' => ['block' => ['type-3' => ['font' => ['size' => '2rem']]]]]);

header('Content-Type: text/html; charset=UTF-8');
ob_start();
foreach ($theme['styles']['block'] as $name => $style) {
    echo ".$name{", compile_styles($style), "}\n";
}
foreach (require SITE_ROOT . 'posts.php' as $row) {
    render_post((object) $row);
}
echo run_hook('footer', run_hook('sidebar', '')), "\ncomplete\n";
ob_end_flush();
