################################################################################
#
# nginx-baseline
#
################################################################################

# The version that the port is for. Buildroot's own is newer.
NGINX_BASELINE_VERSION = 1.22.1
NGINX_BASELINE_SOURCE = nginx-$(NGINX_BASELINE_VERSION).tar.gz
NGINX_BASELINE_SITE = https://nginx.org/download
NGINX_BASELINE_DL_SUBDIR = nginx
NGINX_BASELINE_LICENSE = BSD-2-Clause
NGINX_BASELINE_LICENSE_FILES = LICENSE

define NGINX_BASELINE_POOLS
	patch -d $(@D) -p1 -f -F0 -i $(FLEXSC_ROOT)/userspace/ports/nginx/pools.patch
endef
NGINX_BASELINE_POST_PATCH_HOOKS += NGINX_BASELINE_POOLS

# nginx's configure runs what it compiles. The host is x86-64 too, and only needs the target's
# libraries for that.
NGINX_BASELINE_ON_HOST = \
	-Wl,--dynamic-linker=$(STAGING_DIR)/usr/lib/ld-linux-x86-64.so.2,-rpath=$(STAGING_DIR)/usr/lib

# Only auth_basic uses crypt.h, which glibc no longer has.
define NGINX_BASELINE_CONFIGURE_CMDS
	$(SED) '/<crypt.h>/d' $(@D)/src/os/unix/ngx_linux_config.h
	cd $(@D) && $(TARGET_MAKE_ENV) ./configure --prefix=/var/tmp --error-log-path=stderr \
		--with-cc="$(TARGET_CC)" --with-cc-opt="$(TARGET_CFLAGS)" \
		--with-ld-opt="$(NGINX_BASELINE_ON_HOST)" --with-threads \
		--without-http_auth_basic_module --without-http_gzip_module \
		--without-http_rewrite_module --without-pcre
	$(SED) 's|$(NGINX_BASELINE_ON_HOST)||' $(@D)/objs/Makefile
endef

define NGINX_BASELINE_BUILD_CMDS
	$(TARGET_MAKE_ENV) $(MAKE) -C $(@D) -f objs/Makefile binary
endef

define NGINX_BASELINE_INSTALL_TARGET_CMDS
	$(INSTALL) -D $(@D)/objs/nginx $(TARGET_DIR)/usr/bin/nginx
endef

$(eval $(generic-package))
