# SPDX-License-Identifier: MIT
#
#   make install        the three libraries and flexsc-top, with manual pages and systemd drop-ins
#   make install-guest  the same, with the examples, benchmarks, tests and the guest's agent
#
# O is the build directory. PREFIX and DESTDIR are as usual. SANITIZE=1 adds ASan and UBSan.

O ?= ../build
PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^.define FLEXSC_VERSION "\(.*\)"/\1/p' libflexsc/include/flexsc.h)
SONAME := libflexsc.so.0
KERNEL_FILES := ../kernel-patches/1-flexsc/files
UAPI := $(wildcard ../kernel-patches/*/files/include/uapi)

# No -march: gem5 implements only baseline x86-64.
CFLAGS ?= -O2 -g
FLAGS := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Wshadow -Wmissing-prototypes -Werror \
	-Ilibflexsc/include -Icore -Ilauncher -Ipollution \
	$(addprefix -I,$(UAPI)) -I$(KERNEL_FILES)/kernel
ifdef SANITIZE
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
endif
LINK = $(CC) $(CFLAGS) $(SANITIZERS) $(LDFLAGS) -pthread -o $@

objects = $(patsubst %,$(O)/%.o,$(basename $(wildcard $(1))))
CORE := $(call objects,core/*.[cS] core/user/*.c)
LIBRARY := $(call objects,libflexsc/src/*.c) $(CORE)
# FlexSC-Threads and the launchers have a build of the core that uses no libc, but for config.o.
BARE_CORE := $(CORE:$(O)/core/%=$(O)/threads/bare/%)
RUNTIME := $(call objects,threads/runtime/*.[cS]) $(filter-out %/config.o,$(BARE_CORE))
LOADER := $(call objects,threads/loader/*.c) $(O)/threads/bare/config.o
THREADS := $(O)/libflexsc-threads.so $(O)/bin/flexsc-threads
SOCKET_OBJECTS := $(filter-out %/launcher.o,$(call objects,sockets/*.c))
SOCKETS := $(O)/libflexsc-sockets.so $(O)/bin/flexsc-sockets
ASIDE := $(O)/libflexsc-aside.so
TOP := $(O)/bin/flexsc-top
HTTP := $(O)/examples/httpd/http.o
PROGRAMS := $(addprefix $(O)/bin/,httpd-flexsc httpd-threads httpd-epoll httpd-uring flexbench \
	threadbench filtered flexmark footprint latency openload pipeload roomy flexlab-agent)
EXAMPLES := $(patsubst examples/%.c,$(O)/bin/example-%,$(wildcard examples/*.c))
PRELOADS := $(O)/libflexsc-inject.so $(O)/libflexlab-gate.so
SUITES := $(patsubst tests/%/,$(O)/bin/test-%,$(filter-out tests/support/,$(wildcard tests/*/)))
ROOT := $(DESTDIR)$(PREFIX)
FILL_IN := sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|'

.PHONY: all install install-guest print-flags
.DELETE_ON_ERROR:
.SECONDARY:
all: $(O)/libflexsc.a $(O)/$(SONAME) $(THREADS) $(SOCKETS) $(ASIDE) $(TOP)

define COMPILE
@mkdir -p $(@D) $(O)/bin
$(CC) $(CFLAGS) $(FLAGS) $(SANITIZERS) -MMD -MP -c -o $@ $<
endef

$(O)/%.o: %.c Makefile
	$(COMPILE)
$(O)/%.o: %.S Makefile
	$(COMPILE)
$(O)/threads/bare/%.o: core/%.c Makefile
	$(COMPILE)
$(O)/threads/bare/%.o: core/%.S Makefile
	$(COMPILE)

$(LIBRARY): FLAGS += -fPIC -fvisibility=hidden
# Helper threads run these, on stacks that ASan does not know.
$(addprefix $(O)/core/,tasks.o transfers.o user/doorbell.o user/guard.o user/helpers.o \
	user/kinds.o): \
	SANITIZERS := $(if $(SANITIZE),-fsanitize=undefined -fno-sanitize-recover=all)

$(O)/libflexsc.a: $(LIBRARY)
	rm -f $@ && $(AR) rcs $@ $^

# nodelete: a thread's exit handler may run after dlclose().
$(O)/$(SONAME): libflexsc/flexsc.map $(LIBRARY)
	$(LINK) -shared -Wl,-soname,$(SONAME),-z,nodelete,--version-script=$< $(LIBRARY)

# The runtime stands in for the syscall instruction: no vector registers, no libc, and no stack
# protector, whose canary is in the TLS that it switches.
$(RUNTIME) $(LOADER): FLAGS += -fPIC -fvisibility=hidden
$(RUNTIME): FLAGS += -mgeneral-regs-only -ffreestanding -fno-stack-protector -fcf-protection=none \
	-fasynchronous-unwind-tables
$(O)/threads/% $(THREADS): SANITIZERS :=

# The first link fails if the runtime needs libc. initfirst: other constructors may make threads.
# rpath: a child that has musl inherits the preload, and looks for Zydis nowhere else.
ZYDIS_DIR = $(realpath $(dir $(shell $(CC) -print-file-name=libZydis.so)))
$(O)/libflexsc-threads.so: $(RUNTIME) $(LOADER)
	$(CC) -shared -nostdlib -Wl,--no-undefined -o $@ $(RUNTIME)
	$(LINK) -shared -Wl,-z,now,-z,initfirst,-z,nodelete,-rpath,$(ZYDIS_DIR) $^ -lZydis

# It defines the functions that fortification would rename.
$(SOCKET_OBJECTS): FLAGS += -fPIC -fvisibility=hidden -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS
$(O)/libflexsc-sockets.so: $(SOCKET_OBJECTS) $(CORE)
	$(LINK) -shared -Wl,-z,now,-z,nodelete $^

$(O)/launcher/% $(O)/sockets/launcher.o $(O)/bin/flexsc-sockets: SANITIZERS :=
$(O)/bin/flexsc-%: $(O)/%/launcher.o $(O)/launcher/launch.o $(BARE_CORE)
	$(LINK) $^

$(O)/launcher/aside.o: FLAGS += -fPIC -fvisibility=hidden
$(ASIDE): SANITIZERS :=
$(ASIDE): $(O)/launcher/aside.o $(O)/threads/bare/status.o
	$(LINK) -shared $^

$(TOP): $(call objects,top/*.c) $(O)/libflexsc.a
	$(LINK) $^

$(O)/bin/httpd-flexsc: $(O)/examples/httpd/httpd-flexsc.o $(HTTP) $(O)/$(SONAME)
	$(LINK) $^
$(O)/bin/httpd-threads: $(O)/examples/httpd/httpd-threads.o $(HTTP)
	$(LINK) $^
$(O)/bin/example-%: $(O)/examples/%.o $(O)/$(SONAME)
	$(LINK) $^ $(if $(filter uv,$*),-luv)
$(O)/bin/httpd-epoll: $(O)/bench/httpd-epoll.o $(HTTP)
	$(LINK) $^
$(O)/bin/httpd-uring: $(O)/bench/httpd-uring.o $(O)/bench/httpd-ring.o $(HTTP)
	$(LINK) $^ -luring
$(O)/bin/flexbench: $(O)/bench/flexbench.o $(O)/libflexsc.a
	$(LINK) $^ -luring
$(O)/bin/openload $(O)/bin/pipeload: $(O)/bin/%: $(O)/bench/%.o $(O)/bench/client.o
	$(LINK) $^ -lm

$(addprefix $(O)/bin/,filtered latency roomy threadbench): $(O)/bin/%: $(O)/bench/%.o
	$(LINK) $^
$(O)/libflexlab-gate.so: $(O)/bench/gate.o
	$(LINK) -shared $^
$(O)/bench/gate.o: FLAGS += -fPIC
$(O)/bench/gate.o $(O)/libflexlab-gate.so: SANITIZERS :=
$(O)/bin/flexmark: $(O)/pollution/flexmark.o
	$(LINK) $^
$(O)/bin/footprint: $(O)/pollution/footprint.o $(O)/pollution/calls.o
	$(LINK) $^
$(O)/libflexsc-inject.so: $(O)/pollution/inject.o $(O)/pollution/calls.o
	$(LINK) -shared -Wl,-z,now $^
$(O)/pollution/%: FLAGS += -fPIC
# It replaces malloc, as ASan does.
$(O)/pollution/% $(O)/libflexsc-inject.so: SANITIZERS :=

# It starts before /proc is of any use to a sanitizer.
$(O)/bin/flexlab-agent: ../guest-rootfs/agent/agent.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $<

.SECONDEXPANSION:
$(O)/bin/test-%: $$(call objects,tests/$$*/*.c tests/support/*.c) $(O)/libflexsc.a
	$(LINK) $^ -lm $(if $(filter kernel sockets,$*),-luring)

# So that cancellation has to unwind.
$(O)/tests/threads/%: FLAGS += -fexceptions

install: all
	install -D -m 644 -t "$(ROOT)/include" libflexsc/include/flexsc.h pollution/flexmark.h
	install -D -m 644 -t "$(ROOT)/include/linux" $(addsuffix /linux/*.h,$(UAPI))
	install -D -m 644 -t "$(ROOT)/lib" $(O)/libflexsc.a $(O)/$(SONAME)
	ln -sf $(SONAME) "$(ROOT)/lib/libflexsc.so"
	install -D -m 644 -t "$(ROOT)/lib" $(O)/libflexsc-threads.so $(O)/libflexsc-sockets.so $(ASIDE)
	install -D -t "$(ROOT)/bin" $(O)/bin/flexsc-threads $(O)/bin/flexsc-sockets $(TOP)
	install -d "$(ROOT)/lib/pkgconfig" "$(ROOT)/lib/cmake/flexsc"
	$(FILL_IN) libflexsc/flexsc.pc.in >"$(ROOT)/lib/pkgconfig/flexsc.pc"
	install -m 644 -t "$(ROOT)/lib/cmake/flexsc" libflexsc/cmake/flexsc-config.cmake
	$(FILL_IN) libflexsc/cmake/flexsc-config-version.cmake.in \
		>"$(ROOT)/lib/cmake/flexsc/flexsc-config-version.cmake"
	libflexsc/man/install.sh "$(ROOT)/share/man"
	install -D -m 644 -t "$(ROOT)/share/man/man1" $(wildcard */flexsc-*.1)
	install -d "$(ROOT)/share/flexsc/systemd"
	for name in $(basename $(wildcard systemd/*.in)); do \
		$(FILL_IN) $$name.in >"$(ROOT)/share/flexsc/$$name" || exit; \
	done

install-guest: install $(PROGRAMS) $(EXAMPLES) $(SUITES) $(PRELOADS)
	install -D -m 644 -t "$(ROOT)/lib" $(PRELOADS)
	install -D -t "$(ROOT)/bin" $(PROGRAMS) $(EXAMPLES) $(SUITES)

print-flags:
	@echo $(FLAGS)

-include $(wildcard $(O)/*/*.d $(O)/*/*/*.d $(O)/*/*/*/*.d)
