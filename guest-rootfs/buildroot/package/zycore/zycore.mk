################################################################################
#
# zycore
#
################################################################################

ZYCORE_VERSION = 1.5.2
ZYCORE_SITE = $(call github,zyantific,zycore-c,v$(ZYCORE_VERSION))
ZYCORE_LICENSE = MIT
ZYCORE_LICENSE_FILES = LICENSE
ZYCORE_INSTALL_STAGING = YES
ZYCORE_CONF_OPTS = -DZYCORE_BUILD_SHARED_LIB=ON

$(eval $(cmake-package))
