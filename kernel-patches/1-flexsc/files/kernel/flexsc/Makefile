# SPDX-License-Identifier: GPL-2.0
obj-y := chain.o complete.o cores.o execute.o fault.o guard.o identity.o intake.o \
	 issue.o limits.o opdef.o owner.o pages.o park.o policy.o prefetch.o queue.o \
	 register.o stats.o wait.o watch.o worker.o

# The families of operations
obj-y += cached.o fs.o fuse.o net.o poll.o rw.o sendfile.o
