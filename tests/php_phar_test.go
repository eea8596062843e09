package tests

import (
	"os"
	"os/exec"
	"testing"
)

func TestWebPharRunsRequestedFile(t *testing.T) {
	t.Parallel()
	dir := createTempDirectory(t, map[string]string{"php.ini": "phar.readonly=0", "build.php": `<?php
		$phar = new Phar('app.phar');
		$phar['config.php'] = '<?php $password = "secret"; echo "page ", $_GET["page"] ?? 1;';
		$phar['a b.php'] = '<?php echo "spaced";';
		$phar->setStub('<?php Phar::webPhar(); __HALT_COMPILER();');`})
	build := exec.Command(binary, "run", "build.php")
	build.Dir, build.Env = dir, append(os.Environ(), "PHPRC="+dir)
	expectEqual(t, "the exit status of build.php", runCommand(t, build).exitCode, 0)
	phar, err := os.ReadFile(dir + "/app.phar")
	requireNoError(t, err)

	s := startServer(t, serverOptions{files: map[string]string{"app.php": string(phar)}, args: []string{"--classic", "app.php"}})
	for target, expected := range map[string]string{
		"/app.php/config.php?page=2": "page 2", "/app.php/config.php": "page 1", "/app.php/config.php?": "page 1",
		"/app.php/config.php#a": "page 1", "/app.php/config%2Ephp": "page 1", "/app.php/a%20b.php": "spaced",
	} {
		expectEqual(t, target, s.get(target).body, expected)
	}
}
