package tests

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"
)

// preloadApp evaluates its query string, with an autoloader for the directory $directory.
const preloadApp = prelude + `
$directory = __DIR__.'/src';
spl_autoload_register(static function (string $name) use (&$directory): void {
    require $directory.'/'.strtr($name, '\\', '/').'.php';
    if (method_exists($name, 'initialize')) {
        $name::initialize();
    }
    if ($name === 'WithFunctions') {
        require __DIR__.'/functions.php';
    }
});
eval(urldecode($_SERVER['QUERY_STRING']));`

func buildClassFile(name, value string) string {
	return fmt.Sprintf("<?php declare(strict_types=1); class %s { const VALUE = '%s'; }", name, value)
}

// buildPreloadFiles returns the files of a release of preloadApp, in which Plain::VALUE is name.
func buildPreloadFiles(name string, extraFiles map[string]string) map[string]string {
	files := map[string]string{name + "/index.php": preloadApp, name + "/src/Plain.php": buildClassFile("Plain", name)}
	for path, content := range extraFiles {
		files[name+"/"+path] = content
	}
	return files
}

// startPreloadServer serves release v1 through the symlink "current".
func startPreloadServer(t *testing.T, extraFiles map[string]string, options serverOptions) *server {
	files := buildPreloadFiles("v1", extraFiles)
	maps.Copy(files, options.files)
	options.files, options.args = files, []string{"--classic", "--preload", "--processes", "2", "current/index.php"}
	options.prefix = []string{"sh", "-c", `ln -s v1 current && exec "$@"`, "sh"}
	return startServer(t, options)
}

func (s *server) waitForPreloadedClasses(count int) statusReport {
	s.t.Helper()
	return s.waitForStatus(fmt.Sprintf("%d preloaded classes", count), func(st statusReport) bool {
		return st.State == "ready" && st.PreloadedClasses == count && len(st.Workers) == 2
	})
}

func (s *server) preloadPlainClass() {
	s.t.Helper()
	expectEqual(s.t, "the class before preloading", s.evaluate("echo Plain::VALUE;"), "v1")
	s.waitForPreloadedClasses(1)
}

// listDeclaredClasses returns the user classes that exist at the start of a request.
func (s *server) listDeclaredClasses() string {
	return s.evaluate(`$names = array_filter([...get_declared_classes(), ...get_declared_interfaces()], fn ($name) => (new ReflectionClass($name))->isUserDefined());
		sort($names); echo implode(' ', $names);`)
}

func (s *server) waitForResult(code, expected string) {
	s.t.Helper()
	waitUntil(s.t, fmt.Sprintf("%q from %s", expected, code), func() bool { return s.evaluate(code) == expected })
}

func TestPreloadingSelectsOnlyClassesWithoutSideEffects(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]serverOptions{"master's user": {}, "unprivileged": withNonRootUser(serverOptions{})} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startPreloadServer(t, map[string]string{
				"src/App/Contract.php":  "<?php namespace App; interface Contract {}",
				"src/App/Child.php":     "<?php namespace App; use Plain as Base; class_exists(Base::class); class Child extends Base implements Contract { static int $count = 0; }",
				"src/Printing.php":      "<?php echo 'printed '; class Printing {}",
				"src/PrintingChild.php": "<?php class PrintingChild extends Printing {}",
				"src/PrintingHint.php":  "<?php class_exists(Printing::class); class PrintingHint {}",
				"src/Trailing.php":      "<?php class Trailing {} ?>\ntrailing ",
				"src/Defining.php":      "<?php const DEFINED = 'constant '; class Defining {}",
				"src/Pair.php":          "<?php class Pair {} class Second {}",
				"src/Conditional.php":   "<?php if (true) { class Conditional {} }",
				"src/Initialized.php":   "<?php class Initialized { static function initialize(): void { echo 'initialized '; } }",
				"src/WithFunctions.php": buildClassFile("WithFunctions", ""),
				"functions.php":         "<?php function get_text(): string { return 'function '; }",
				"src/Required.php":      buildClassFile("Required", ""),
				"src/Twice.php":         buildClassFile("Twice", "first"),
				"other/Twice.php":       buildClassFile("Twice", "second"),
			}, options)
			expectResults := func() {
				for code, expected := range map[string]string{
					`echo ++App\Child::$count;`:                                         "1",
					`new PrintingChild;`:                                                "printed ",
					`new PrintingHint;`:                                                 "printed ",
					`new Trailing; new Defining; echo DEFINED;`:                         "trailing constant ",
					`new Pair; new Second; new Conditional; new Initialized;`:           "initialized ",
					`new WithFunctions; echo get_text();`:                               "function ",
					`echo require 'src/Required.php';`:                                  "1",
					`echo Twice::VALUE;`:                                                "first",
					`$directory = __DIR__.'/other'; echo Twice::VALUE;`:                 "second",
					`require_once 'src/Plain.php'; echo Plain::VALUE;`:                  "v1",
					`require 'other/../src/Plain.php'; echo Plain::VALUE;`:              "v1",
					`ini_set('opcache.enable', '0'); echo require 'src/Plain.php';`:     "1",
					`echo json_encode([ini_get('opcache.preload'), error_get_last()]);`: `["",null]`,
				} {
					expectEqual(t, code, s.evaluate(code), expected)
				}
			}
			expectResults()
			s.waitForPreloadedClasses(3)
			expectEqual(t, "preloaded classes", s.listDeclaredClasses(), `App\Child App\Contract Plain`)
			expectResults()
			expectContains(t, "the status table", s.runControlCommand("status").stdout, "preloaded classes 3\n")
			expectEqual(t, "warnings", strings.Join(s.findRecords(" WARN "), "\n"), "")
			s.expectNoErrorRecords()
			s.expectCleanStop()
		})
	}
}

func TestPreloadingSkipsClassWhoseAutoloaderRequiresSharedFile(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, map[string]string{
		"functions.php": "<?php function get_text(): string { return 'function'; }",
		"lib/First.php": buildClassFile("First", ""), "lib/Second.php": buildClassFile("Second", ""),
	}, serverOptions{ini: "opcache.file_update_protection = 0"})
	const autoloader = `spl_autoload_register(function (string $name): void {
		if ($name === 'Plain') {
			require_once __DIR__.'/src/Plain.php';
		} else {
			require_once __DIR__.'/functions.php';
			require __DIR__."/lib/$name.php";
		}
	}, prepend: true);`
	for range 2 { // without and with the files in OPcache
		s.evaluate(autoloader + "new First; new Second; new Plain;")
	}
	s.waitForLog("reload finished", 1)
	expectEqual(t, "preloaded classes", s.listDeclaredClasses(), "Plain")
	expectEqual(t, "the shared function", s.evaluate(autoloader+"new Second; echo get_text();"), "function")
}

func TestPreloadingResolvesInheritedDependencies(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"src/Lib/Base.php":     "<?php namespace Lib; class Base {}",
		"src/Lib/Contract.php": "<?php namespace Lib; interface Contract {}",
		"src/Lib/Helpers.php":  "<?php namespace Lib; trait Helpers {}",
		"src/Lib/Suit.php":     `<?php namespace Lib; enum Suit: int implements namespace\Contract { use Helpers; case One = 1; }`,
		"src/App/Child.php": `<?php namespace App; use Lib as L; use Lib\{Contract as C, function Base, Base}; use function Other\{L};
			class Child extends base implements C, \Stringable { use L\Helpers; function __toString(): string { return ''; } }`,
	}
	for name, c := range map[string]struct{ kind, clause string }{
		"Class": {"class", "extends PrintingClass {}"}, "Interface": {"interface", "implements PrintingInterface {}"}, "Trait": {"trait", "{ use PrintingTrait; }"},
	} {
		files["src/Printing"+name+".php"] = fmt.Sprintf("<?php echo '%s '; %[1]s Printing%s {}", c.kind, name)
		files["src/With"+name+".php"] = fmt.Sprintf("<?php class With%s %s", name, c.clause)
		files["src/"+name+"Hint.php"] = fmt.Sprintf("<?php class_exists(With%s::class); class %[1]sHint {}", name)
	}
	s := startPreloadServer(t, files, serverOptions{})
	const code = `new App\Child; Lib\Suit::from(1); new ClassHint; new InterfaceHint; new TraitHint;`
	expectEqual(t, "the output before preloading", s.evaluate(code), "class interface trait ")
	st := s.waitForStatus("preloaded classes", func(st statusReport) bool {
		return st.State == "ready" && st.PreloadedClasses > 0 && len(st.Workers) == 2
	})
	expectEqual(t, "the output after preloading", s.evaluate(code), "class interface trait ")
	expectEqual(t, "preloaded classes", st.PreloadedClasses, 5)
}

// Caches that are stored as PHP files call opcache_invalidate() after each write.
func TestInvalidationDuringPreloadingAffectsOnlyListedFiles(t *testing.T) {
	t.Parallel()
	for path, expectedCount := range map[string]int{"cached.php": 0, "src/Plain.php": 1} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			const script = `if (file_exists('hold')) { touch('preloading'); while (file_exists('hold')) { usleep(2000); clearstatcache(); } }`
			s := startPreloadServer(t, map[string]string{"cached.php": "<?php"}, withPreload("chdir(__DIR__);"+script, serverOptions{files: map[string]string{}}))
			writeFile(t, s.path("hold"), "")
			s.evaluate("new Plain;")
			s.waitForMarker("preloading")
			expectEqual(t, "the result of opcache_invalidate", s.evaluate("echo opcache_invalidate('"+path+"', true);"), "1")
			requireNoError(t, os.Remove(s.path("hold")))
			s.waitForLog("reload finished", 1)
			expectEqual(t, "stale generations", len(s.findRecords("the preloaded classes are stale")), expectedCount)
		})
	}
}

func TestPreloadingLearnsAgainAndThenStops(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, map[string]string{"src/Late.php": buildClassFile("Late", "late")}, serverOptions{})
	s.preloadPlainClass()
	s.evaluate("new Late;")
	generation := s.waitForPreloadedClasses(2).Generation
	expectEqual(t, "both classes", s.evaluate("echo Late::VALUE, Plain::VALUE;"), "latev1")
	s.waitForReconcileIntervals(12)
	expectEqual(t, "generation", s.getStatus().Generation, generation)
}

func TestChangeToPreloadedFileTakesEffect(t *testing.T) {
	t.Parallel()
	const noValidation = "opcache.validate_timestamps = 0"
	for name, c := range map[string]struct{ ini, code string }{
		"edit":       {"", ""},
		"invalidate": {noValidation, "opcache_invalidate('src/Plain.php');"},
		"reset":      {noValidation, "opcache_reset();"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startPreloadServer(t, nil, withNonRootUser(serverOptions{ini: c.ini}))
			s.preloadPlainClass()
			writeFile(t, s.path("v1/src/Plain.php"), buildClassFile("Plain", "v2"))
			if c.code != "" {
				s.waitForReconcileIntervals(1)
				expectEqual(t, "the class before the call", s.evaluate("echo Plain::VALUE;"), "v1")
				expectEqual(t, "require after the call", s.evaluate(c.code+"echo require 'src/Plain.php';"), "1")
			}
			s.waitForResult("echo Plain::VALUE;", "v2")
			s.waitForResult("echo class_exists('Plain', false) ? Plain::VALUE : '';", "v2")
			s.expectNoErrorRecords()
		})
	}
}

func TestMovedClassIsPreloadedFromItsNewFile(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, map[string]string{"other/Plain.php": buildClassFile("Plain", "moved")}, serverOptions{})
	s.preloadPlainClass()
	requireNoError(t, os.RemoveAll(s.path("v1/src")))
	s.waitForResult("$directory = __DIR__.'/other'; echo Plain::VALUE;", "moved")
	s.waitForResult("echo class_exists('Plain', false) ? Plain::VALUE : '';", "moved")
}

func TestSecondDeclarationEndsPreloadingOfClass(t *testing.T) {
	t.Parallel()
	const composerLoader = `<?php namespace Composer\Autoload;
		class ClassLoader {
			private static array $registeredLoaders = [];
			public function findFile(string $name): string { return __DIR__."/other/$name.php"; }
			public function register(): void {
				self::$registeredLoaders[] = $this;
				spl_autoload_register(fn (string $name) => require $this->findFile($name), prepend: true);
			}
		}`
	for name, code := range map[string]string{
		"require":  "require 'other/Plain.php';",
		"guarded":  "require 'guarded.php';",
		"alias":    `class Other { const VALUE = 'other'; } set_error_handler(fn () => throw new Exception); class_alias('Other', '\PLAIN');`,
		"Composer": `require 'loader.php'; (new Composer\Autoload\ClassLoader)->register();`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startPreloadServer(t, map[string]string{
				"other/Plain.php": buildClassFile("Plain", "other"), "loader.php": composerLoader, "src/Late.php": buildClassFile("Late", ""),
				"guarded.php": "<?php if (!class_exists('Plain', false)) { class Plain { const VALUE = 'other'; } }",
			}, serverOptions{})
			s.preloadPlainClass()
			s.waitForResult(code+"echo Plain::VALUE;", "other")
			s.evaluate("new Late;")
			waitUntil(t, "only Late to be preloaded", func() bool { return s.listDeclaredClasses() == "Late" })
			expectEqual(t, "the first class", s.evaluate("echo Plain::VALUE;"), "v1")
		})
	}
}

func (s *server) switchRelease(name string, files map[string]string) {
	for path, content := range files {
		writeFile(s.t, s.path(path), content)
	}
	requireNoError(s.t, os.Symlink(name, s.path("next")))
	requireNoError(s.t, os.Rename(s.path("next"), s.path("current")))
}

func TestNewReleaseStartsFromSameClassList(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, map[string]string{"src/Changed.php": buildClassFile("Changed", "")}, serverOptions{})
	s.evaluate("new Plain; new Changed;")
	s.waitForPreloadedClasses(2)
	s.switchRelease("v2", buildPreloadFiles("v2", map[string]string{"src/Changed.php": "<?php echo 'printed'; class Changed {}"}))
	s.mustReload()
	expectEqual(t, "preloaded classes", s.listDeclaredClasses(), "Plain")
	expectEqual(t, "the new release", s.evaluate("echo Plain::VALUE; new Changed;"), "v2printed")
	s.expectNoErrorRecords()
}

func TestFailedPreloadingFallsBackAndLogsCause(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, nil, serverOptions{})
	s.preloadPlainClass()
	s.switchRelease("v2", buildPreloadFiles("v2", map[string]string{"src/Plain.php": "<?php class Plain { function f() {} function f() {} }"}))
	s.mustReload()
	expectLineMatches(t, "the record", s.waitForRecord("preloading failed"), `.* ERROR master: .*Cannot redeclare Plain::f\(\) in \S+/v2/src/Plain.php.*`)
	expectEqual(t, "the release", s.evaluate("echo basename(__DIR__);"), "v2")
	expectEqual(t, "preloaded classes", s.getStatus().PreloadedClasses, 0)
}

func TestPreloadingKeepsUserPreloadScript(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, nil, withPreload("function get_own_text(): string { return 'own'; } class Own {}", serverOptions{files: map[string]string{}}))
	s.evaluate("new Plain;")
	s.waitForPreloadedClasses(2)
	expectEqual(t, "preloaded classes", s.listDeclaredClasses(), "Own Plain")
	expectEqual(t, "the user's function", s.evaluate("echo get_own_text();"), "own")
	s.expectNoErrorRecords()
}

func TestPreloadingWithoutOpcacheLogsCause(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, nil, serverOptions{ini: "opcache.enable = 0"})
	expectContains(t, "the record", s.waitForRecord("pool.preload has no effect"), "needs OPcache")
	expectEqual(t, "the response", s.evaluate("echo Plain::VALUE;"), "v1")
}

func TestPreloadingReloadWaitsForLongRequest(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, nil, serverOptions{config: shortControlTimeoutConfig})
	c := s.dial()
	c.send(formatRequest("GET", buildEvalURL("write_marker('started'); wait_for_barrier('go'); echo 'finished';"), ""))
	s.waitForMarker("started")
	s.evaluate("new Plain;")
	s.waitForLog("reload finished", 1)
	s.waitForReconcileIntervals(int(shortControlTimeout.Seconds()) + 1)
	s.releaseBarrier("go")
	expectEqual(t, "the long request", c.read("GET").body, "finished")
}

func TestShutdownLimitsDrainOfAutomaticReload(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, nil, serverOptions{config: shortControlTimeoutConfig})
	s.dial().send(formatRequest("GET", buildEvalURL("write_marker('started'); wait_for_barrier('never');"), ""))
	s.waitForMarker("started")
	s.switchRelease("v2", buildPreloadFiles("v2", nil))
	s.waitForLog("reload finished", 1)
	s.signal(syscall.SIGTERM)
	s.wait()
	expectContains(t, "the log", s.log(), "has not drained")
}

// The master is root, which could still stat the file.
func TestMasterChecksPreloadedFilesAsSupervisorUser(t *testing.T) {
	t.Parallel()
	skipUnlessRoot(t, "the master must have more privileges than PHP")
	s := startPreloadServer(t, nil, withNonRootUser(serverOptions{}))
	s.preloadPlainClass()
	requireNoError(t, os.Chmod(s.path("v1/src"), 0o750))
	s.waitForLog("a preloaded file has changed", 1)
}

func TestPreloadedFileCanChangeAfterFailedRelease(t *testing.T) {
	t.Parallel()
	s := startPreloadServer(t, nil, serverOptions{})
	s.preloadPlainClass()
	s.switchRelease("v2", map[string]string{"v2/index.php": "<?php syntax error"})
	s.waitForLog("reload failed", 1)
	writeFile(t, s.path("v1/src/Plain.php"), buildClassFile("Plain", "edited"))
	s.waitForResult("echo Plain::VALUE;", "edited")
}
