# Read after PHP's own Makefile, in PHP's source directory: see make_php in php.sh.

# Before PHP 8.5, OPcache is configured as a shared object.
objects := $(sort $(PHP_GLOBAL_OBJS) $(PHP_SAPI_OBJS) $(shared_objects_opcache))

# The objects that the training covers. The others are compiled once, and without a profile, by which
# GCC would take image scaling or password hashing for cold code.
profiled_objects := $(filter-out Zend/Optimizer/% Zend/asm/%, $(filter \
	Zend/% main/% ext/standard/% ext/spl/% ext/json/% ext/reflection/% ext/session/% ext/ctype/% ext/pdo/% \
	ext/pcre/php_pcre.lo ext/date/php_date.lo ext/hash/hash.lo ext/opcache/ZendAccelerator.lo ext/opcache/zend_accelerator_%, \
	$(objects)))

$(profiled_objects): private PROF_FLAGS = $(PROFILE_FLAGS)

.PHONY: clean-profiled-objects
clean-profiled-objects:
	rm -f $(profiled_objects)

libphp.a: $(objects)
	rm -f $@
	ar qcsD $@ $(objects)

# php-cgi runs the training. It is linked dynamically, as GCC's instrumentation crashes a static binary.
training-cgi: $(PHP_CGI_OBJS) $(PHP_FASTCGI_OBJS) libphp.a
	$(CC) $(INCLUDES) -D_GNU_SOURCE $(PROFILE_FLAGS) $(EXTRA_LDFLAGS_PROGRAM) -no-pie -Wl,--wrap=zend_startup_extensions \
		-o $@ $(dir $(lastword $(filter %/php.mk,$(MAKEFILE_LIST))))register-opcache.c $^ \
		-Wl,--start-group $(EXTRA_LIBS) -lstdc++ -Wl,--end-group
