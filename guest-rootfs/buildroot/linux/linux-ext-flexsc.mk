################################################################################
#
# The FlexSC patches
#
################################################################################

LINUX_EXTENSIONS += flexsc

# $(1) is the complaint.
FLEXSC_REFUSE = { \
	echo "$(1) Linux $(LINUX_VERSION). The patches are known to fit 6.12.111 to 6.12.124." \
		"Name one of those in BR2_LINUX_KERNEL_CUSTOM_VERSION_VALUE." >&2; \
	exit 1; }

# The patches apply to some older releases, whose tcp_send_active_reset() then fails the build.
define FLEXSC_PREPARE_KERNEL
	$(Q)test "$$(sed -n 's/^SUBLEVEL = //p' $(LINUX_DIR)/Makefile)" -ge 111 || \
		$(call FLEXSC_REFUSE,FlexSC cannot use)
	$(foreach part,$(sort $(dir $(wildcard $(FLEXSC_ROOT)/kernel-patches/*/hooks.patch))),
		$(Q)patch -d $(LINUX_DIR) -p1 -fNs -F0 --no-backup-if-mismatch -i $(part)hooks.patch || \
			$(call FLEXSC_REFUSE,$(notdir $(part:/=)) does not apply to)
		cp -R $(part)files/. $(LINUX_DIR))
endef
