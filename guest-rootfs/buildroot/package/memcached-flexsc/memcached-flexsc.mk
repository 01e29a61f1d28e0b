################################################################################
#
# memcached-flexsc
#
################################################################################

MEMCACHED_FLEXSC_VERSION = $(MEMCACHED_BASELINE_VERSION)
MEMCACHED_FLEXSC_SOURCE = $(MEMCACHED_BASELINE_SOURCE)
MEMCACHED_FLEXSC_SITE = $(MEMCACHED_BASELINE_SITE)
MEMCACHED_FLEXSC_DL_SUBDIR = memcached
MEMCACHED_FLEXSC_LICENSE = BSD-3-Clause
MEMCACHED_FLEXSC_LICENSE_FILES = COPYING
MEMCACHED_FLEXSC_DEPENDENCIES = flexsc libevent
MEMCACHED_FLEXSC_CONF_ENV = $(MEMCACHED_BASELINE_CONF_ENV)
MEMCACHED_FLEXSC_CONF_OPTS = $(MEMCACHED_BASELINE_CONF_OPTS)
# The port changes Makefile.am.
MEMCACHED_FLEXSC_AUTORECONF = YES

define MEMCACHED_FLEXSC_PORT
	patch -d $(@D) -p1 -f -F0 -i $(FLEXSC_ROOT)/userspace/ports/memcached/libflexsc.patch
endef
MEMCACHED_FLEXSC_POST_PATCH_HOOKS += MEMCACHED_FLEXSC_PORT

define MEMCACHED_FLEXSC_BUILD_CMDS
	$(MEMCACHED_BASELINE_BUILD_CMDS) memcached_LDADD=-lflexsc
endef

define MEMCACHED_FLEXSC_INSTALL_TARGET_CMDS
	$(INSTALL) -D $(@D)/memcached $(TARGET_DIR)/usr/bin/memcached-flexsc
endef

$(eval $(autotools-package))
