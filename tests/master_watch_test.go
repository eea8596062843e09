package tests

import (
	"os"
	"testing"
)

func (s *server) waitForBody(expected string) {
	s.t.Helper()
	waitUntil(s.t, "the response "+expected, func() bool { return s.get("/").body == expected })
}

func startWatchServer(t *testing.T) *server {
	return startServer(t, withNonRootUser(worker.newAppOptionsWithBoot("$text = require 'src/lib/text.php';", "echo $GLOBALS['text'];", serverOptions{
		files: map[string]string{"src/lib/text.php": "<?php return 'v1';", "src/var/cached.php": "", "config/app.yaml": ""},
		args:  []string{"--watch", "src", "--watch", "config"},
	})))
}

func TestWatchSurvivesEditErrorAndFix(t *testing.T) {
	t.Parallel()
	s := startWatchServer(t)
	writeFile(t, s.path("src/lib/text.php"), "<?php return 'v2';")
	s.waitForBody("v2")
	writeFile(t, s.path("src/lib/text.php"), "<?php syntax error")
	expectLineMatches(t, "the record", s.waitForRecord("syntax error"), `.* ERROR .*src/lib/text.php.*`)
	expectEqual(t, "the old worker's response", s.get("/").body, "v2")
	writeFile(t, s.path("src/lib/text.new"), "<?php return 'v3';")
	requireNoError(t, os.Rename(s.path("src/lib/text.new"), s.path("src/lib/text.php")))
	s.waitForBody("v3")
}

func TestWatchFollowsNewAndReplacedDirectories(t *testing.T) {
	t.Parallel()
	s := startWatchServer(t)
	for _, directory := range []string{"src/lib", "src"} {
		requireNoError(t, os.RemoveAll(s.path(directory)))
		for _, text := range []string{"created " + directory, "edited " + directory} {
			writeFile(t, s.path("src/lib/text.php"), "<?php return '"+text+"';")
			s.waitForBody(text)
		}
	}
}

func TestWatchIgnoresFilesThatApplicationsWrite(t *testing.T) {
	t.Parallel()
	s := startWatchServer(t)
	for _, path := range []string{"src/var/cached.php", "src/lib/cache/view.php", "src/.git/x.json", "src/app.log", "src/db.sqlite", "src/lib/.#text.php", "outside.php"} {
		writeFile(t, s.path(path), "changed")
	}
	s.waitForReconcileIntervals(1)
	expectEqual(t, "generation", s.getStatus().Generation, 1)
	writeFile(t, s.path("config/app.yaml"), "changed")
	expectContains(t, "the record", s.waitForRecord("a watched file has changed"), "config/app.yaml")
}

func TestWatchIncludesTemplateDirectoriesWithSkippedNames(t *testing.T) {
	t.Parallel()
	s := startWatchServer(t)
	writeFile(t, s.path("src/views/sessions/create.blade.php"), "created")
	s.waitForRecord("a watched file has changed")
}

func TestWatchReloadsJobs(t *testing.T) {
	t.Parallel()
	options := newJobOptions(`write_marker(require 'src/name.php'); while (Rapira\keep_running()) { usleep(10_000); }`,
		serverOptions{files: map[string]string{"src/name.php": "<?php return 'v1';"}})
	options.args = append([]string{"--watch", "src"}, options.args...)
	s := startServer(t, options)
	s.waitForMarker("v1")
	writeFile(t, s.path("src/name.php"), "<?php return 'v2';")
	s.waitForMarker("v2")
}

func TestWatchRejectsMissingDirectory(t *testing.T) {
	t.Parallel()
	out := runRapira(t, createTempDirectory(t, map[string]string{"app.php": ""}), "check", "--watch", "missing", "app.php")
	expectEqual(t, "exit status", out.exitCode, 78)
	expectLineMatches(t, "the error message", out.stderr, `.*--watch: ".*missing": no such file or directory`)
}

func TestClassicModeFollowsReleaseSymlink(t *testing.T) {
	t.Parallel()
	runForEachPoolMode(t, func(t *testing.T, pool string) {
		s, deploy := startReleases(t, classic, pool)
		load := s.startBackgroundLoad()
		deploy("v2", classic.buildReleaseScript("v2", ""))
		s.waitForLog("reload finished", 1)
		requireNoError(t, os.RemoveAll(s.path("releases/v1")))
		s.expectRelease("v2")
		load.waitForResponses(8)
		s.waitForReconcileIntervals(1)
		expectEqual(t, "generation", s.getStatus().Generation, 2)
		s.expectNoErrorRecords()
	})
}
