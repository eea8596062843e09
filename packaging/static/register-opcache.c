// Linked into the php-cgi that runs the training. Before PHP 8.5, a program that contains OPcache
// must register it.
#include <php.h>
#include <zend_extensions.h>

void __real_zend_startup_extensions(void);
void __wrap_zend_startup_extensions(void)
{
#if PHP_VERSION_ID < 80500
    extern zend_extension zend_extension_entry;
    zend_register_extension(&zend_extension_entry, NULL);
#endif
    __real_zend_startup_extensions();
}
