package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// A program is the server on one side of a case. Its value is the name in the report.
type program string

const (
	rapira         program = "rapira"
	rapiraStatic   program = "rapira-static"
	rapiraBaseline program = "rapira -baseline"
	nginxFPM       program = "nginx + php-fpm"
	nginxBare      program = "nginx return 200"
	nginxFiles     program = "nginx"
	nginxDebian    program = "nginx, access log on"
)

const (
	debianFPM          = "/usr/sbin/php-fpm8.2"
	debianExtensionDir = "/etc/php/8.2/fpm/conf.d"
)

func (p program) isRapira() bool { return p == rapira || p == rapiraStatic || p == rapiraBaseline }

// getBinary returns the path of a program for which isRapira is true.
func (p program) getBinary() string {
	switch p {
	case rapiraStatic:
		return cmp.Or(os.Getenv("RAPIRA_STATIC"), "./rapira-static")
	case rapiraBaseline:
		return *baselineBinary
	}
	return cmp.Or(os.Getenv("RAPIRA"), "./rapira")
}

// A phpInstallation is an executable that runs PHP, and the directory of the ini files that load its extensions.
// extensionDir is empty if the executable has its extensions built in or loads them itself.
type phpInstallation struct {
	executable, extensionDir string
}

// getFPM returns the php-fpm of the cases that have this subject.
func getFPM(subject program) phpInstallation {
	executable := os.Getenv("PHP_FPM")
	if subject == rapiraStatic {
		executable = cmp.Or(os.Getenv("PHP_FPM_STATIC"), executable)
	}
	if executable == "" || executable == debianFPM {
		return phpInstallation{debianFPM, debianExtensionDir}
	}
	return phpInstallation{executable: executable}
}

// getPHP returns the installation that runs PHP in the trial.
func (t trial) getPHP() phpInstallation {
	if !t.program.isRapira() {
		return getFPM(t.subject)
	}
	// A static binary cannot load extensions. The -baseline binary must be linked in the same way as the subject.
	if t.program == rapiraStatic || t.program == rapiraBaseline && t.subject == rapiraStatic {
		return phpInstallation{executable: t.program.getBinary()}
	}
	return phpInstallation{t.program.getBinary(), debianExtensionDir}
}

// readFPMVersion returns the first line of php-fpm -v. It fails if OPcache is not loaded, which would inflate every ratio.
func readFPMVersion(fpm phpInstallation) (string, error) {
	cmd := exec.Command(fpm.executable, "-v")
	cmd.Env = []string{"PHP_INI_SCAN_DIR=" + fpm.extensionDir}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, output)
	}
	if !strings.Contains(string(output), "with Zend OPcache") {
		return "", fmt.Errorf("%s -v does not list OPcache: %q", fpm.executable, output)
	}
	version, _, _ := strings.Cut(string(output), "\n")
	return version, nil
}
