# SPDX-License-Identifier: GPL-2.0
obj-y := attempt.o buffers.o cached.o chain.o complete.o cores.o execute.o fault.o \
	 guard.o identity.o in_place.o instant.o intake.o limits.o owner.o pages.o \
	 park.o policy.o poll.o prefetch.o queue.o register.o sendfile.o \
	 socket.o stats.o wait.o watch.o worker.o
obj-y += exposed/
obj-y += loans/
