FLEXSC_ROOT = $(BR2_EXTERNAL_FLEXSC_PATH)/../..

include $(sort $(wildcard $(BR2_EXTERNAL_FLEXSC_PATH)/package/*/*.mk))

# base.config is meant for this, which Buildroot cannot name: it appends _defconfig.
ifeq ($(BR2_LINUX_KERNEL_EXT_FLEXSC)$(BR2_LINUX_KERNEL_USE_ARCH_DEFAULT_CONFIG),yy)
LINUX_KCONFIG_DEFCONFIG = tinyconfig
endif
