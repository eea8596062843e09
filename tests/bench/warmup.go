package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// A tuning is an optional PHP optimization.
type tuning string

const (
	untuned tuning = ""
	preload tuning = "preload" // pool.preload for rapira; opcache.preload with the page's class files for php-fpm
	jit     tuning = "jit"     // OPcache's tracing JIT
)

const (
	minWarmupDuration = 50 * time.Millisecond
	// The JIT compiles a function after opcache.jit_hot_func calls, 127 by default, and some run once per request.
	jitWarmupRequests = 200
	// Preloading is complete when the class count and the generation have not changed for this long under load.
	preloadStableDuration = 3 * time.Second
	// rapira preloads within 10 s of steady load. A site that autoloads no classes is measured after this timeout.
	emptyPreloadTimeout = 12 * time.Second
)

// warmUp fills the server's caches. It returns r with the cookies that the first response set.
func (s *server) warmUp(r request) (request, error) {
	if err := s.waitForFullPool(); err != nil {
		return r, err
	}
	response, err := s.sendOnce(r)
	if err != nil {
		return r, err
	}
	var cookies []string
	for _, cookie := range response.Cookies() {
		cookies = append(cookies, cookie.Name+"="+cookie.Value)
	}
	if len(cookies) > 0 {
		r.headers = append(slices.Clip(r.headers), "Cookie: "+strings.Join(cookies, "; "))
	}
	if s.JIT {
		return r, s.repeatRequest(r, jitWarmupRequests, minWarmupDuration)
	}
	if s.Preload && s.program.isRapira() {
		return r, s.waitForPreload(r)
	}
	return r, s.repeatRequest(r, 1, minWarmupDuration)
}

// repeatRequest sends r at least minCount times and for at least minDuration.
func (s *server) repeatRequest(r request, minCount int, minDuration time.Duration) (err error) {
	for start, count := time.Now(), 0; err == nil && (count < minCount || time.Since(start) < minDuration); count++ {
		_, err = s.sendOnce(r)
	}
	return err
}

// preloadStatus is a subset of the output of rapira status --format json.
type preloadStatus struct {
	ClassCount int `json:"preloaded_classes"`
	Generation int `json:"generation"`
}

// waitForPreload sends r until rapira has preloaded its classes and has stopped learning new ones.
func (s *server) waitForPreload(r request) error {
	var previous preloadStatus
	var requestErr error
	start, changedAt := time.Now(), time.Now()
	err := s.waitUntil("preloaded_classes to be positive and stable", 0, func() bool {
		var current preloadStatus
		if requestErr = cmp.Or(s.repeatRequest(r, 1, 250*time.Millisecond), s.readStatus(&current)); requestErr != nil {
			return true
		}
		if current != previous {
			previous, changedAt = current, time.Now()
		}
		isPreloaded := current.ClassCount > 0 || !s.site.hasAutoloader && time.Since(start) > emptyPreloadTimeout
		return isPreloaded && time.Since(changedAt) >= preloadStableDuration
	})
	return cmp.Or(requestErr, err)
}

func (s *server) readStatus(status *preloadStatus) error {
	output, err := exec.CommandContext(s.env.ctx, s.program.getBinary(), "status", "--config", s.Dir+"/rapira.toml", "--format", "json").Output()
	if err != nil {
		return fmt.Errorf("rapira status: %w: %s", err, output)
	}
	return json.Unmarshal(output, status)
}

// recordClassFiles runs the trial's request on a php-fpm without preloading, and returns the files of the classes
// that the request declared, one per line. config/record-classes.php writes the list.
func (t trial) recordClassFiles() (classFiles []byte, err error) {
	t.tuning = untuned
	s := &server{env: t.env, program: t.program}
	defer s.stop()
	if err := s.configure(t); err != nil {
		return nil, err
	}
	if err := os.WriteFile(s.Dir+"/record.ini", []byte("auto_prepend_file = "+s.Dir+"/record-classes.php\n"), 0o644); err != nil {
		return nil, err
	}
	if err := s.start(); err != nil {
		return nil, err
	}
	if _, err := s.sendOnce(t.request); err != nil {
		return nil, err
	}
	// The response can end before the shutdown function has written the list.
	err = s.waitUntil("the list of class files", time.Millisecond, func() bool {
		classFiles, _ = os.ReadFile(s.Dir + "/temp/class-files")
		return len(classFiles) > 0
	})
	return classFiles, err
}
