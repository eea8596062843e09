# make builds ./rapira and installs nothing. run, test, test-apps, test-static, bench, soak, lint, static and deb
# first install the Debian packages that they need and that are missing, and say which.

GO ?= go
PHP_CONFIG ?= php-config
PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^var version = "\(.*\)"/\1/p' main.go)

NEED = packaging/need-packages.sh
# The eval caches the result on first use, because apt-cache takes up to a second.
DEBIAN_PHP = $(eval DEBIAN_PHP := $(shell apt-cache depends php-dev 2>/dev/null | sed -n 's/.*Depends: php\([0-9.]*\)-dev/\1/p' | grep . || echo 8.2))$(DEBIAN_PHP)
# From PHP 8.5 on, OPcache is part of libphp and has no package.
OPCACHE_PACKAGE = $(if $(filter 8.2 8.3 8.4,$(DEBIAN_PHP)),opcache)
php_packages = $(foreach name,$(1),php$(DEBIAN_PHP)-$(name))

with_php = packaging/with-php.sh '$(PHP_CONFIG)' $(GO)
STATICCHECK = honnef.co/go/tools/cmd/staticcheck@v0.8.2

# The shell scripts that make lint checks. Add each new script to this list.
SHELLCHECK_SCRIPTS = packaging/static/training/run.sh $(wildcard tests/static/*.sh) \
	$(addprefix tests/apps/,behind-caddy.sh behind-haproxy.sh mediawiki.sh preload.sh tls-proxy.sh wordpress-multisite.sh)

# The binary that the tests and the benchmark drive.
RAPIRA ?= $(CURDIR)/rapira
export RAPIRA

.PHONY: rapira static build-packages test-packages run test test-long test-apps test-static test-race test-sanitizers soak bench lint clean

# Go's cache decides what to rebuild. The flags leave no path or date in the binary.
rapira:
	$(with_php) build -trimpath -buildvcs=false -tags phpconfig -o $@ .

# docs/static-binary.md describes PHP_VERSION, PHP_SRC, EXTENSIONS and PGO.
static:
	config=$$(packaging/static-php.sh) && STATIC=1 packaging/with-php.sh "$$config" \
		$(GO) build -trimpath -buildvcs=false -tags 'phpconfig netgo osusergo' \
		-ldflags '-s -w -linkmode external -extldflags -static' -o rapira-static .

build-packages:
	@$(NEED) gcc libc6-dev libphp$(DEBIAN_PHP)-embed $(call php_packages,dev $(OPCACHE_PACKAGE))
	@$(MAKE) --no-print-directory rapira

test-packages: build-packages
	@$(NEED) $(call php_packages,cli fpm mbstring xml sqlite3 apcu) nginx runit s6 composer phpunit curl python3 procps

run: build-packages
	@echo "Serving examples/hello on http://127.0.0.1:8000/ (Ctrl-C stops it)"
	@./rapira serve --user "$$(id -u)" examples/hello/worker.php

test: test-packages
	$(with_php) test -tags phpconfig -count=1 -parallel 8 -timeout 60m $(TESTFLAGS) ./...

test-long:
	RAPIRA_LONG=1 $(MAKE) test

soak:
	RAPIRA_SOAK=$(or $(SOAK),5m) $(MAKE) test TESTFLAGS='-v -run TestSoak'

# The detector would hold each process a second at exit, which delays its replacement.
test-race: test-packages
	$(with_php) build -race -tags phpconfig -o build/rapira-race .
	GORACE=atexit_sleep_ms=0 $(MAKE) test RAPIRA=$(CURDIR)/build/rapira-race TESTFLAGS='-race $(TESTFLAGS)'

# Only the engine shuts PHP down, so at exit all of it would count as leaked. A test watches for growth instead.
test-sanitizers: test-packages
	CGO_CFLAGS='-O1 -g -fsanitize=undefined' CGO_LDFLAGS=-fsanitize=undefined \
		$(with_php) build -asan -tags phpconfig -ldflags '-extldflags $(CURDIR)/tests/testdata/shallow_dlopen.c' -o build/rapira-sanitized .
	ASAN_OPTIONS=detect_leaks=0 $(MAKE) test RAPIRA=$(CURDIR)/build/rapira-sanitized

test-apps: build-packages
	tests/apps/run.sh

test-static: static
	tests/static/run.sh

bench: build-packages
	$(GO) run ./tests/bench $(BENCH)

# PHP's own macros leave parameters unused and initializers short.
lint: build-packages
	! gofmt -l . | grep .
	$(with_php) vet -tags phpconfig ./...
	$(with_php) run $(STATICCHECK) -tags phpconfig ./...
	@$(NEED) shellcheck
	shellcheck --external-sources $(SHELLCHECK_SCRIPTS)
	shellcheck --external-sources --check-sourced packaging/static-php.sh
	for file in phpembed/*.c; do \
		$(CC) -O2 -D_GNU_SOURCE -Wall -Wextra -Werror -Werror=missing-prototypes -Wno-unused-parameter -Wno-missing-field-initializers \
			$$($(PHP_CONFIG) --includes | sed 's/^-I/-isystem /; s/ -I/ -isystem /g') -c -o /dev/null $$file || exit; \
	done

clean:
	rm -rf rapira rapira-static build

-include packaging/packaging.mk
