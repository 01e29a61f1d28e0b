# SPDX-License-Identifier: GPL-2.0
obj-y := borrower.o lender.o round.o stream.o
