package tests

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	requestScope     = "request"
	applicationScope = "application"
)

// A stateRow is a row of the state table in docs/worker-mode.md.
type stateRow struct {
	name, scope string
	extension   string // a required extension, which PHP may lack
	function    string // likewise, a required function
	ini, boot   string
	change      string // statements that modify the state
	probe       string // an expression that reads the state
	last        string // statements that run after probe, for state that a read would clear
	form        bool   // the modifying request posts a URL-encoded form instead of an upload
}

// For every way in which a request can end, request-scoped state is reset and application-scoped state persists.
func TestStateHasDocumentedScope(t *testing.T) {
	t.Parallel()
	for _, row := range stateRows {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, worker.newAppOptionsWithBoot(row.boot, row.buildScript(), serverOptions{ini: tempSessionINI + row.ini}))
			c := s.dial()
			probe := func(method, target, body string, headers ...string) string {
				os.Remove(s.path("probe"))
				c.do(method, target, body, headers...)
				return s.waitForMarker("probe")
			}
			fresh := probe("GET", "/", "")
			if fresh == "missing" {
				t.Skipf("this PHP has no %s", cmp.Or(row.extension, row.function))
			}
			for _, outcome := range []string{"return", "exit", "throw"} {
				dirty := probe("POST", "/?q=1", row.buildBody(), row.getContentType(), "X-Ending: "+outcome,
					"X-Secret: a", "Cookie: c=1", "Authorization: Basic YTpi", "Accept-Encoding: gzip")
				if dirty == fresh {
					t.Fatalf("the request did not change the state from %s", fresh)
				}
				expected := map[string]string{requestScope: fresh, applicationScope: dirty}[row.scope]
				expectEqual(t, "the state after "+outcome, probe("GET", "/", ""), expected)
			}
			expectEqual(t, "reboots", strings.Count(s.log(), "booting the application again"), 0)
		})
	}
}

func TestInputOpenedAtRequestEndNeverReadsNextBody(t *testing.T) {
	t.Parallel()
	const boot = `
		class Late extends php_user_filter {
			public function __destruct() { $GLOBALS['kept'] = fopen('php://input', 'r'); }
			public function filter($in, $out, &$consumed, bool $closing): int { return PSFS_PASS_ON; }
		}
		stream_filter_register('late', Late::class);`
	for name, late := range map[string]string{
		"by a destructor in a superglobal": `$_POST['late'] = new Late;`,
		"by a filter that is being closed": `stream_filter_append($GLOBALS['input'] = fopen('php://input', 'r'), 'late');`,
	} {
		t.Run(name, func(t *testing.T) {
			s := startServer(t, worker.newAppOptionsWithBoot(boot, `
				if ($_GET) { `+late+` return; }
				echo gettype($GLOBALS['kept']), ' ', strlen(file_get_contents('php://input'));`, serverOptions{}))
			for _, size := range []int{5, 20_000, 200_000} {
				s.do("PUT", "/?late", "first")
				expectEqual(t, "the next request", s.do("PUT", "/", strings.Repeat("b", size)).body, fmt.Sprint("resource (closed) ", size))
			}
		})
	}
}

func (row stateRow) buildScript() string {
	return fmt.Sprintf(`
		if (!extension_loaded('%s') || !function_exists('%s')) {
			write_marker('probe', 'missing');
			return;
		}
		$ending = $_SERVER['HTTP_X_ENDING'] ?? '';
		if ($ending !== '') {
			%s
		}
		write_marker('probe', var_export(%s, true));
		%s
		match ($ending) {
			'exit' => exit(),
			'throw' => throw new Exception('planned'),
			default => null,
		};`, cmp.Or(row.extension, "standard"), cmp.Or(row.function, "strlen"), row.change, row.probe, row.last)
}

func (row stateRow) buildBody() string {
	if row.form {
		return "field=value"
	}
	return buildUploadBody("content")
}

func (row stateRow) getContentType() string {
	if row.form {
		return formContentType
	}
	return multipartContentType
}

func TestDocumentedStateTableMatchesTestedRows(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../docs/worker-mode.md")
	requireNoError(t, err)
	var documented, tested []string
	for _, match := range regexp.MustCompile(`(?m)^\| (.+?) \| (request|application) \|`).FindAllStringSubmatch(string(manual), -1) {
		documented = append(documented, match[1]+": "+match[2])
	}
	for _, row := range stateRows {
		tested = append(tested, row.name+": "+row.scope)
	}
	if !slices.Equal(documented, tested) {
		t.Errorf("the manual has\n%q\nand the test has\n%q", documented, tested)
	}
}
