################################################################################
#
# nginx-flexsc
#
################################################################################

NGINX_FLEXSC_VERSION = $(NGINX_BASELINE_VERSION)
NGINX_FLEXSC_SOURCE = $(NGINX_BASELINE_SOURCE)
NGINX_FLEXSC_SITE = $(NGINX_BASELINE_SITE)
NGINX_FLEXSC_DL_SUBDIR = nginx
NGINX_FLEXSC_LICENSE = BSD-2-Clause
NGINX_FLEXSC_LICENSE_FILES = LICENSE
NGINX_FLEXSC_DEPENDENCIES = flexsc

define NGINX_FLEXSC_PORT
	patch -d $(@D) -p1 -f -F0 -i $(FLEXSC_ROOT)/userspace/ports/nginx/hooks.patch
	cp -RT $(FLEXSC_ROOT)/userspace/ports/nginx/flexsc $(@D)/src/event/flexsc
endef
NGINX_FLEXSC_POST_PATCH_HOOKS += NGINX_BASELINE_POOLS NGINX_FLEXSC_PORT

NGINX_FLEXSC_CONFIGURE_CMDS = $(NGINX_BASELINE_CONFIGURE_CMDS)
NGINX_FLEXSC_BUILD_CMDS = $(NGINX_BASELINE_BUILD_CMDS)

define NGINX_FLEXSC_INSTALL_TARGET_CMDS
	$(INSTALL) -D $(@D)/objs/nginx $(TARGET_DIR)/usr/bin/nginx-flexsc
endef

$(eval $(generic-package))
