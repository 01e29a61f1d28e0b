# SPDX-License-Identifier: GPL-2.0
obj-y := arena.o pump.o sleep.o slots.o stream.o
