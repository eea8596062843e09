// Bench compares rapira with nginx + php-fpm, or with another rapira binary. Run it in the repository's root directory:
//
//	go run ./tests/bench [flags] [CASE...]
//
// CASE is the name of a case, or else a prefix of names in which * matches any text.
// The environment selects the executables:
//
//	RAPIRA          the binary that links libphp (default ./rapira)
//	RAPIRA_STATIC   the static binary (default ./rapira-static)
//	PHP_FPM         a php-fpm other than Debian's: one with its extensions built in, or a wrapper script that loads them
//	PHP_FPM_STATIC  the php-fpm for the binary-* cases, if the static binary has another PHP version
//
// The exit status is 1 if a request fails. A missed target is reported but does not affect the exit status.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

var (
	roundCount     = flag.Int("rounds", 3, "number of rounds; the report shows the median round")
	roundSeconds   = flag.Int("seconds", 2, "duration of the load in each round")
	baselineBinary = flag.String("baseline", "", "compare with the rapira binary at this `path` instead of nginx and php-fpm")
	tsvFile        = flag.String("tsv", "", "write the results to this `file` as tab-separated values")
	chartFile      = flag.String("chart", "", "write a chart of the ratios to this `file` as SVG")
)

func main() {
	selected, err := parseArguments()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(64)
	}
	if err := runCases(selected); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// parseArguments accepts flags before, between and after the case names. It returns the cases with their defaults set.
func parseArguments() ([]benchCase, error) {
	var patterns []string
	for flag.Parse(); flag.NArg() > 0; flag.CommandLine.Parse(flag.Args()[1:]) {
		patterns = append(patterns, flag.Arg(0))
	}
	if *roundCount < 1 || *roundSeconds < 1 {
		return nil, errors.New("-rounds and -seconds must be at least 1")
	}
	selected, err := selectCases(patterns)
	for i, c := range selected {
		selected[i] = c.withDefaults()
		if *baselineBinary != "" && selected[i].subject.isRapira() {
			selected[i] = selected[i].withBaselineBinary()
		}
	}
	return selected, err
}

func selectCases(patterns []string) ([]benchCase, error) {
	if len(patterns) == 0 {
		_, err := os.Stat(rapiraStatic.getBinary())
		return slices.DeleteFunc(cases, func(c benchCase) bool { return err != nil && c.subject == rapiraStatic }), nil
	}
	var names []string
	for _, c := range cases {
		names = append(names, c.name)
	}
	var selected []benchCase
	for _, pattern := range patterns {
		if !slices.Contains(names, pattern) {
			pattern += "*"
		}
		previousCount := len(selected)
		for _, c := range cases {
			if isMatch, _ := path.Match(pattern, c.name); isMatch { // an invalid pattern matches no case
				selected = append(selected, c)
			}
		}
		if len(selected) == previousCount {
			return nil, fmt.Errorf("no case matches %q; the cases are: %s", pattern, strings.Join(names, " "))
		}
	}
	return selected, nil
}

// printFPMVersions prints the version of each php-fpm that the selected cases use.
func printFPMVersions(selected []benchCase) error {
	isPrinted := map[phpInstallation]bool{}
	for _, c := range selected {
		fpm := getFPM(c.subject)
		if c.baseline != nginxFPM || isPrinted[fpm] {
			continue
		}
		version, err := readFPMVersion(fpm)
		if err != nil {
			return err
		}
		fmt.Printf("%s: %s\n", fpm.executable, version)
		isPrinted[fpm] = true
	}
	return nil
}

func runCases(selected []benchCase) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	env, err := newEnvironment(ctx)
	if err != nil {
		return err
	}
	defer env.close()
	if err := printFPMVersions(selected); err != nil {
		return err
	}

	start := time.Now()
	printHeading()
	var results []result
	var failedNames []string
	for _, c := range selected {
		r, err := c.compareServers(env)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		if err != nil {
			fmt.Printf("%-33s FAILED: %v\n", c.name, err)
			failedNames = append(failedNames, c.name)
			continue
		}
		printResult(r)
		results = append(results, r)
	}
	printSummary(results, time.Since(start))

	if *tsvFile != "" {
		err = os.WriteFile(*tsvFile, formatTSV(results), 0o644)
	}
	if *chartFile != "" {
		err = errors.Join(err, os.WriteFile(*chartFile, drawChart(results), 0o644))
	}
	if len(failedNames) > 0 {
		err = errors.Join(err, fmt.Errorf("failed cases: %s", strings.Join(failedNames, " ")))
	}
	return err
}
