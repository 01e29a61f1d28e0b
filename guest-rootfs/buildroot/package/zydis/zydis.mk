################################################################################
#
# zydis
#
################################################################################

ZYDIS_VERSION = 4.1.1
ZYDIS_SITE = $(call github,zyantific,zydis,v$(ZYDIS_VERSION))
ZYDIS_LICENSE = MIT
ZYDIS_LICENSE_FILES = LICENSE
ZYDIS_DEPENDENCIES = zycore
ZYDIS_INSTALL_STAGING = YES
ZYDIS_CONF_OPTS = \
	-DZYAN_SYSTEM_ZYCORE=ON \
	-DZYDIS_BUILD_DOXYGEN=OFF \
	-DZYDIS_BUILD_EXAMPLES=OFF \
	-DZYDIS_BUILD_SHARED_LIB=ON \
	-DZYDIS_BUILD_TOOLS=OFF

$(eval $(cmake-package))
