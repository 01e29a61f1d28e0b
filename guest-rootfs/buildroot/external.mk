FLEXSC_ROOT = $(BR2_EXTERNAL_FLEXSC_PATH)/../..

include $(sort $(wildcard $(BR2_EXTERNAL_FLEXSC_PATH)/package/*/*.mk))

# base.config is meant for tinyconfig, which Buildroot cannot name: it appends _defconfig.
ifeq ($(LINUX_KCONFIG_DEFCONFIG),tiny_defconfig)
LINUX_KCONFIG_DEFCONFIG = tinyconfig
endif

# One apache.conf serves both guests, so Apache is linked as Debian's is: the MPM is chosen when
# it starts, and the module that changes its user is built in.
ifeq ($(BR2_PACKAGE_FLEXSC),y)
APACHE_CONF_OPTS += --enable-mpms-shared=all --enable-unixd=static
endif
