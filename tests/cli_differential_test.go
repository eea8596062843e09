package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// commandINI overrides the defaults in which rapira run differs from php-cli.
const commandINI = "display_errors=1\nlog_errors=1\nzend.exception_ignore_args=1\nfatal_error_backtraces=0\nprecision=10\n"

const dumpArguments = `echo json_encode([$argv, $argc, $_SERVER['argv'], $_SERVER['PHP_SELF'], $_SERVER['SCRIPT_NAME'],
	$_SERVER['SCRIPT_FILENAME'], $_SERVER['PATH_TRANSLATED'], $_SERVER['DOCUMENT_ROOT'], __FILE__, __DIR__, getcwd(),
	get_included_files(), PHP_SAPI, php_sapi_name(), PHP_CLI_PROCESS_TITLE]);`

const dumpINI = `echo json_encode([php_ini_loaded_file(), array_map('ini_get', ['precision', 'user_agent', 'max_execution_time',
	'html_errors', 'output_buffering', 'error_reporting'])]);`

var commandFiles = map[string]string{
	"php.ini":        commandINI,
	"other/php.ini":  "precision=5\nmax_execution_time=9\noutput_buffering=64",
	"other/args.php": "#!/usr/bin/env php\n<?php " + dumpArguments,
	"ini.php":        "<?php " + dumpINI,
	"invalid.php":    "<?php echo 1 1;",
	"throw.php":      "<?php echo $undefined; throw new LogicException('failed');",
	"prepend.php":    "<?php echo 'prepended';",
	"cat.php":        "<?php fpassthru(STDIN);",
}

// A commandCase is one command line for both php-cli and rapira.
type commandCase struct {
	args            []string
	stdin           string
	versionSpecific bool   // the output differs between minor versions of PHP
	pattern         string // if set, only the matches of this regular expression in stdout are compared
	statusOnly      bool   // the message is each program's own
	notForRun       bool   // the result depends on a default that rapira run changes
}

var commandCases = map[string]commandCase{
	"script":                {args: []string{"other/args.php", "-d", "", "--", "a b"}},
	"script after -f":       {args: []string{"-f", "other/args.php", "--", "-a", "b"}},
	"script with -q and -C": {args: []string{"-qC", "./other/args.php", "a"}},
	"script reads stdin":    {args: []string{"cat.php"}, stdin: "piped"},
	"missing script":        {args: []string{"missing.php"}, versionSpecific: true},
	"uncaught exception":    {args: []string{"throw.php"}},
	"parse error":           {args: []string{"invalid.php"}},
	"stdin":                 {stdin: "<?php " + dumpArguments + " exit(3);"},
	"stdin with arguments":  {args: []string{"--", "a", "-b"}, stdin: "<?php " + dumpArguments},
	"stdin with -d":         {args: []string{"-d", "precision=3"}, stdin: "<?php " + dumpINI},
	"code":                  {args: []string{"-r", dumpArguments, "a", "b"}},
	"code with options":     {args: []string{"-r", dumpArguments, "--", "-a"}},
	"code exits":            {args: []string{"-r", `register_shutdown_function(fn () => print('shutdown')); ob_start(); echo 'a'; exit(7);`}},
	"code throws":           {args: []string{"-r", `throw new LogicException('failed');`}},
	"code parse error":      {args: []string{"-r", `echo 1 1;`}},
	"code fatal error":      {args: []string{"-r", `function f(): void {} function f(): void {}`}, versionSpecific: true},
	"code reads stdin":      {args: []string{"-r", `echo fgets(STDIN); fwrite(STDERR, 'aside');`}, stdin: "a\nb\n"},
	"headers": {args: []string{"-r", `header('A: 1'); $before = [headers_list(), headers_sent(), http_response_code()];
		echo json_encode($before); var_dump(headers_sent()); header('B: 1');`}},
	"functions": {args: []string{"-r", `echo json_encode(array_map('function_exists',
		['dl', 'cli_set_process_title', 'getallheaders', 'fastcgi_finish_request']));`}},
	"process title": {args: []string{"-r", `var_dump(cli_get_process_title(), cli_set_process_title($title = str_repeat('title ', 99)));
		var_dump(cli_get_process_title() === $title, strtok(file_get_contents('/proc/self/cmdline'), "\0") === $title);
		cli_set_process_title('short'); echo strtok(file_get_contents('/proc/self/cmdline'), "\0"), getenv('MARKER'), exec('echo $MARKER');`}},
	"default ini":          {args: []string{"ini.php"}},
	"-d":                   {args: []string{"-d", "max_execution_time=5", "-dhtml_errors", "-d", "user_agent=(a; b)", "-d", "error_reporting=E_ERROR|E_PARSE", "ini.php"}},
	"--define":             {args: []string{"--define=precision=4", "--define", "user_agent=", "ini.php"}},
	"auto_prepend_file":    {args: []string{"-d", "auto_prepend_file=prepend.php", "ini.php"}},
	"-c with a file":       {args: []string{"-c", "other/php.ini", "ini.php"}},
	"-c with a directory":  {args: []string{"-c", "other", "-d", "precision=6", "ini.php"}},
	"-n":                   {args: []string{"-n", "ini.php"}},
	"-n with a warning":    {args: []string{"-n", "-r", `echo $undefined, ini_get('zend.assertions');`}, notForRun: true},
	"-l":                   {args: []string{"-l", "throw.php"}},
	"-l with an error":     {args: []string{"-l", "invalid.php"}},
	"-l with stdin":        {args: []string{"-l"}, stdin: "<?php echo 1 1;"},
	"-l with missing file": {args: []string{"-l", "missing.php"}, versionSpecific: true},
	"-m":                   {args: []string{"-m"}, pattern: `(?m)^(\[.*|Core|date|hash|Reflection|SPL|standard|)$`},
	"-v":                   {args: []string{"-v"}, pattern: `(?m)^(PHP 8\.\d+|Zend Engine v4\.\d+|Copyright.*)|\(cli\)`, versionSpecific: true},
	"-i":                   {args: []string{"-d", "precision=4", "-i"}, pattern: `(?m)^(phpinfo\(\)|(Server API|Loaded Configuration File|precision) =>.*|PHP License)$`},
	"--ini":                {args: []string{"--ini"}, pattern: `(?m)^(Configuration File \(php.ini\) Path: |Loaded.*|Additional.*)`, versionSpecific: true},
	"unknown option":       {args: []string{"-j"}, statusOnly: true},
	"missing value":        {args: []string{"-d"}, statusOnly: true},
	"-r twice":             {args: []string{"-r", "echo 1;", "-r", "echo 2;"}, statusOnly: true},
	"-l with -r":           {args: []string{"-l", "-r", "echo 1;"}, statusOnly: true},
}

// createPHPSymlink returns the path of a symlink named php that points to the binary.
func createPHPSymlink(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "php")
	requireNoError(t, os.Symlink(binary, path))
	return path
}

func (c commandCase) runWith(t *testing.T, dir string, program ...string) result {
	cmd := exec.Command(program[0], append(program[1:], c.args...)...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(c.stdin)
	cmd.Env = []string{"PHPRC=" + dir, "PHP_INI_SCAN_DIR=", "MARKER=inherited", "PADDING=" + strings.Repeat("x", 1000)}
	out := runCommand(t, cmd)
	if c.pattern != "" {
		out.stdout = strings.Join(regexp.MustCompile(c.pattern).FindAllString(out.stdout, -1), "\n")
	}
	if c.statusOnly {
		expectEqual(t, program[0]+" prints a message", out.stdout+out.stderr != "", true)
		out.stdout, out.stderr = "", ""
	}
	return out
}

func TestCommandLineMatchesPHPCLI(t *testing.T) {
	t.Parallel()
	phpCLI, symlink, dir := findDaemon(t, "php"), createPHPSymlink(t), createTempDirectory(t, commandFiles)
	printMinorVersion := commandCase{args: []string{"-r", "echo PHP_MINOR_VERSION;"}}
	isSameVersion := printMinorVersion.runWith(t, dir, phpCLI) == printMinorVersion.runWith(t, dir, symlink)
	for name, c := range commandCases {
		t.Run(name, func(t *testing.T) {
			if c.versionSpecific && !isSameVersion {
				t.Skipf("%s is another version of PHP", phpCLI)
			}
			expected := c.runWith(t, dir, phpCLI)
			expectEqual(t, "through a symlink", c.runWith(t, dir, symlink), expected)
			expectEqual(t, "as PHP_BINARY", c.runWith(t, dir, binary), expected)
			if c.notForRun {
				return
			}
			// rapira run writes each error as a log record.
			out := c.runWith(t, dir, binary, "run")
			expectEqual(t, "stdout of rapira run", out.stdout, expected.stdout)
			expectEqual(t, "exit status of rapira run", out.exitCode, expected.exitCode)
			expectEqual(t, "rapira run writes to stderr", out.stderr != "", expected.stderr != "")
			for line := range strings.Lines(expected.stderr) {
				expectContains(t, "stderr of rapira run", out.stderr, strings.TrimSpace(line))
			}
		})
	}
}
