################################################################################
#
# memcached-baseline
#
################################################################################

# The version that the port is for. Buildroot's own is newer.
MEMCACHED_BASELINE_VERSION = 1.6.18
MEMCACHED_BASELINE_SOURCE = memcached-$(MEMCACHED_BASELINE_VERSION).tar.gz
MEMCACHED_BASELINE_SITE = https://www.memcached.org/files
MEMCACHED_BASELINE_DL_SUBDIR = memcached
MEMCACHED_BASELINE_LICENSE = BSD-3-Clause
MEMCACHED_BASELINE_LICENSE_FILES = COPYING
MEMCACHED_BASELINE_DEPENDENCIES = libevent
MEMCACHED_BASELINE_CONF_ENV = ac_cv_c_endian=little ac_cv_c_alignment=none
MEMCACHED_BASELINE_CONF_OPTS = --disable-coverage --disable-docs

define MEMCACHED_BASELINE_BUILD_CMDS
	$(TARGET_MAKE_ENV) $(MAKE) -C $(@D) memcached CFLAGS="$(TARGET_CFLAGS) -pthread"
endef

define MEMCACHED_BASELINE_INSTALL_TARGET_CMDS
	$(INSTALL) -D $(@D)/memcached $(TARGET_DIR)/usr/bin/memcached
endef

$(eval $(autotools-package))
