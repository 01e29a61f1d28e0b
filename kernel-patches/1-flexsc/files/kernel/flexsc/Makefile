# SPDX-License-Identifier: GPL-2.0
obj-y := cores.o execute.o identity.o limits.o pages.o park.o policy.o queue.o \
	 register.o ring.o socket.o stats.o wait.o worker.o
obj-y += exposed/
