################################################################################
#
# flexsc
#
################################################################################

# The source is the project's own, and is compiled where it lies.
FLEXSC_SOURCE =
FLEXSC_LICENSE = MIT
FLEXSC_DEPENDENCIES = liburing libuv zydis
FLEXSC_INSTALL_STAGING = YES

FLEXSC_MAKE = $(TARGET_MAKE_ENV) $(MAKE) -C $(FLEXSC_ROOT)/userspace O=$(@D)/objects PREFIX=/usr \
	CC="$(TARGET_CC)" AR="$(TARGET_AR)"

define FLEXSC_BUILD_CMDS
	$(FLEXSC_MAKE)
endef

define FLEXSC_INSTALL_STAGING_CMDS
	$(FLEXSC_MAKE) DESTDIR=$(STAGING_DIR) install
endef

define FLEXSC_INSTALL_TARGET_CMDS
	$(FLEXSC_MAKE) DESTDIR=$(TARGET_DIR) install-guest
endef

# The harness uses Debian's names.
define FLEXSC_USERS
	- - nogroup -1 * - - -
endef

ifeq ($(BR2_PACKAGE_APACHE),y)
define FLEXSC_NAME_APACHE
	mkdir -p $(TARGET_DIR)/usr/lib/apache2
	ln -sfT ../../modules $(TARGET_DIR)/usr/lib/apache2/modules
	ln -sf httpd $(TARGET_DIR)/usr/bin/apache2
endef
FLEXSC_POST_INSTALL_TARGET_HOOKS += FLEXSC_NAME_APACHE
endif

$(eval $(generic-package))
