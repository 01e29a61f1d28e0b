# SPDX-License-Identifier: GPL-2.0
obj-y := round.o stream.o
