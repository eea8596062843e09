// Keeps the static binary independent of the host's libc and layout. static-php.sh adds this to
// libphp.a and has the linker send calls of each X to __wrap_X.
#define _GNU_SOURCE
#include <iconv.h>
#include <langinfo.h>
#include <nss.h>
#include <openssl/conf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Only "files" and "dns" are inside static glibc. For any other service in nsswitch.conf it would
// load a module, and with it the host's libc. The priority puts this before PHP's start.
__attribute__((constructor(101))) static void use_builtin_name_services(void)
{
    static const char *const databases[] = {"passwd", "group", "initgroups", "shadow", "networks", "protocols", "services"};
    for (size_t i = 0; i < sizeof databases / sizeof *databases; i++) __nss_configure_lookup(databases[i], "files");
    __nss_configure_lookup("hosts", "files dns");
}

// PHP extensions, OpenSSL providers and the like would bring in a second libc too.
void *__wrap_dlopen(const char *path, int flags) { return NULL; }
char *__wrap_dlerror(void) { return "a static binary cannot load shared objects"; }

// So would glibc's own loads: libidn2, and the converter of a locale that is not UTF-8.
void *__wrap___libc_dlopen_mode(const char *path, int flags) { return NULL; }

// OpenSSL's defaults, which curl falls back on. SSL_CERT_FILE, SSL_CERT_DIR and php.ini still win.
const char *__wrap_X509_get_default_cert_dir(void) { return "/etc/ssl/certs"; }
const char *__wrap_X509_get_default_cert_file(void)
{
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt",                // Debian, Alpine, Arch
        "/etc/pki/tls/certs/ca-bundle.crt",                  // RHEL
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Fedora
        "/etc/ssl/ca-bundle.pem",                            // SUSE
        "/etc/ssl/cert.pem",                                 // Alpine
    };
    for (size_t i = 0; i < sizeof bundles / sizeof *bundles; i++)
        if (access(bundles[i], R_OK) == 0) return bundles[i];
    return bundles[0];
}

// PHP makes no key or certificate request without an openssl.cnf, and this is Debian's path for it.
// Another distribution's file will not do: it may name options that only its own OpenSSL has.
int __real_NCONF_load(CONF *conf, const char *path, long *error_line);
int __wrap_NCONF_load(CONF *conf, const char *path, long *error_line)
{
    if (!path || strcmp(path, "/usr/lib/ssl/openssl.cnf") != 0 || access(path, F_OK) == 0)
        return __real_NCONF_load(conf, path, error_line);
    BIO *text = BIO_new_mem_buf("[req]\ndefault_bits = 2048\ndefault_md = sha256\ndistinguished_name = name\n[name]\n", -1);
    int ok = text && NCONF_load_bio(conf, text, error_line);
    BIO_free(text);
    return ok;
}

// Older OPcache ends the process if it cannot make its lock file, as in a root without /tmp.
int __real_mkstemp(char *template);
int __wrap_mkstemp(char *template)
{
    int fd = __real_mkstemp(template);
    return fd < 0 && strstr(template, "/.ZendSem.") ? memfd_create("opcache_lock", 0) : fd;
}

// Without the host's C.UTF-8 locale PHP runs in "C", where bytes above 127 are no characters and
// escapeshellarg() drops them in silence.
int __real_mblen(const char *text, size_t size);
int __wrap_mblen(const char *text, size_t size)
{
    int length = __real_mblen(text, size);
    return length < 0 && size > 0 && MB_CUR_MAX == 1 ? 1 : length;
}

// GNU libiconv stands in for glibc's iconv, whose converters are shared objects. It asks this
// for the meaning of an empty charset name.
const char *locale_charset(void) { return nl_langinfo(CODESET); }

// Scripts written on glibc say "utf8", a spelling that libiconv lacks.
static const char *normalize_charset(const char *charset, char *buffer, size_t size)
{
    if (strncasecmp(charset, "UTF8", 4) != 0) return charset;
    snprintf(buffer, size, "UTF-8%s", charset + 4);
    return buffer;
}

iconv_t __real_libiconv_open(const char *to, const char *from);
iconv_t __wrap_libiconv_open(const char *to, const char *from)
{
    char to_buffer[64], from_buffer[64];
    return __real_libiconv_open(normalize_charset(to, to_buffer, sizeof to_buffer), normalize_charset(from, from_buffer, sizeof from_buffer));
}
