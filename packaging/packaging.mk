# The install and deb targets. The Makefile includes this file.

.PHONY: install deb

docdir = $(DESTDIR)$(PREFIX)/share/doc/rapira

# Nothing is installed in /etc, and no service is enabled. The service definitions find rapira on PATH.
install: rapira
	install -D -m 755 -t '$(DESTDIR)$(PREFIX)/bin' rapira
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/man/man1' packaging/man/rapira.1
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/man/man5' packaging/man/rapira.toml.5
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/lib/systemd/system' packaging/systemd/rapira.service
	install -D -m 644 -t '$(docdir)' $(wildcard README.md CHANGELOG.md) docs/*.*
	install -D -m 644 -t '$(docdir)/examples' packaging/rapira.toml
	cp -R examples/* packaging/runit packaging/s6 '$(docdir)/examples'
	chmod -R u=rwX,go=rX '$(docdir)'

deb: build-packages
	@$(NEED) dpkg-dev
	rm -rf build/deb
	@GOFLAGS="$$GOFLAGS -buildmode=pie -ldflags=-s" $(MAKE) --no-print-directory install DESTDIR=build/deb/debian/rapira PREFIX=/usr
	packaging/deb.sh build/deb '$(VERSION)' "$$('$(PHP_CONFIG)' --version | cut -d. -f1,2)"
