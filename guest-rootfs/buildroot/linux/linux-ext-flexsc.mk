################################################################################
#
# The FlexSC patches
#
################################################################################

LINUX_EXTENSIONS += flexsc

define FLEXSC_PREPARE_KERNEL
	$(foreach part,$(sort $(dir $(wildcard $(FLEXSC_ROOT)/kernel-patches/*/hooks.patch))),
		patch -d $(LINUX_DIR) -p1 -fN -i $(part)hooks.patch
		cp -R $(part)files/. $(LINUX_DIR))
endef
