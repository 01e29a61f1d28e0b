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

# The web servers' documents go in /var/tmp, which only a skeleton with an init system has.
define FLEXSC_INSTALL_TARGET_CMDS
	$(FLEXSC_MAKE) DESTDIR=$(TARGET_DIR) install-guest
	$(INSTALL) -d -m 1777 $(TARGET_DIR)/var/tmp
endef

# The harness uses Debian's names.
define FLEXSC_USERS
	- - nogroup -1 * - - -
endef

# Buildroot makes BusyBox set-uid, and the launchers stand aside for such a program.
ifeq ($(BR2_PACKAGE_BUSYBOX),y)
define FLEXSC_PERMISSIONS
	/bin/busybox f 755 0 0 - - - - -
endef
endif

ifeq ($(BR2_PACKAGE_APACHE),y)
define FLEXSC_NAME_APACHE
	mkdir -p $(TARGET_DIR)/usr/lib/apache2
	ln -sfT ../../modules $(TARGET_DIR)/usr/lib/apache2/modules
	ln -sf httpd $(TARGET_DIR)/usr/bin/apache2
endef
FLEXSC_POST_INSTALL_TARGET_HOOKS += FLEXSC_NAME_APACHE
endif

$(eval $(generic-package))
