# The manual, in docs/, says what each target is for.

BIN := .venv/bin
FIGURES := osdi10-fig11 atc11-fig7 atc11-fig5 peers-http osdi10-modeswitch osdi10-fig9 osdi10-fig10
SIMULATED := osdi10-tab1 osdi10-tab4
REAL_TIME := stock-apache stock-apache-keep-alive
shipped = $(sort $(basename $(notdir $(wildcard $(1:%=harness/flexlab/experiments/%.toml)))))
OUR_OWN := $(call shipped,gap-* machine-* nginx-* peers-* pipelined-* sockets-* tail-*)
ON_BOTH_ENGINES := atc11-fig5 atc11-fig7 osdi10-fig11 osdi10-fig14 peers-http
AT_LIGHT_LOAD := peers-http trios14-http-1x20b trios14-http-10x11kb trios14-http-1x512kb
OUT ?= out/figures
BACKEND ?= cyclesim
EXPERIMENTS ?= all
PROFILE ?= quick
SSH_CONFIG ?= out/live/ssh_config
FUZZ_SECONDS ?= 3600
FUZZ_SEED ?= 1000
DEBUG_TESTS := $(BIN)/pytest -q --guest=debug -m 'kernel and not long'

.PHONY: figures reference guest debug-guest install vng deb image hardware setup patches test test-debug test-long fuzz lint format
.NOTPARALLEL:

figures: guest
	@status=0; $(BIN)/flexlab run $(FIGURES) --backend $(BACKEND) --out "$(OUT)" || status=$$?; \
	$(BIN)/flexlab run $(SIMULATED) --backend cachesim --out "$(OUT)" || status=$$?; \
	$(BIN)/flexlab run $(REAL_TIME) --backend host --out "$(OUT)" || status=$$?; \
	$(BIN)/flexlab report "$(OUT)" && exit $$status

# The grid shares many of the papers' runs, which are made only once.
reference: OUT = out/reference
reference: MODELLED = --backend cyclesim --out "$(OUT)" $(if $(SLURM),--slurm "$(SLURM)")
reference: guest
	@status=0; $(BIN)/flexlab run papers $(OUR_OWN) --profile reference $(MODELLED) || status=$$?; \
	$(BIN)/flexlab run $(ON_BOTH_ENGINES) --profile engines $(MODELLED) || status=$$?; \
	$(BIN)/flexlab run $(AT_LIGHT_LOAD) --profile goals $(MODELLED) || status=$$?; \
	$(BIN)/flexlab run $(call shipped,grid-*) --profile full $(MODELLED) || status=$$?; \
	$(BIN)/flexlab run osdi10-tab2 --backend cachesim --out "$(OUT)" || status=$$?; \
	$(BIN)/flexlab report "$(OUT)" && exit $$status

setup:
	@harness/setup-host.sh

guest: setup
	@$(BIN)/flexlab build $(if $(KERNEL),--kernel "$(KERNEL)") \
		$(if $(BUILDROOT),--buildroot "$(BUILDROOT)") $(if $(DEFCONFIG),--defconfig "$(DEFCONFIG)")

debug-guest: setup
	@$(BIN)/flexlab build --debug

install:
	@harness/setup-host.sh gcc libc6-dev libzydis-dev pkgconf
	@$(MAKE) --silent -C userspace install

vng:
	@harness/setup-host.sh udev
	@$(BIN)/flexlab vng $(if $(CORES),--cores $(CORES)) $(if $(GDB),--gdb "$(GDB)") -- $(CMD)

deb: setup
	@$(BIN)/flexlab deb $(if $(LIBRARIES),--libraries)

image: setup
	@$(BIN)/flexlab image $(if $(KEY),--key "$(KEY)")

hardware: OUT = out/hardware
hardware: setup
	@status=0; $(BIN)/flexlab run $(EXPERIMENTS) --backend ssh --profile "$(PROFILE)" --out "$(OUT)" \
		--offline-cores --ssh-config "$(SSH_CONFIG)" $(if $(SERVER),--server "$(SERVER)") \
		$(if $(CLIENT),--client "$(CLIENT)") $(if $(ADDRESS),--server-address "$(ADDRESS)") || status=$$?; \
	[ -s "$(OUT)/samples.jsonl" ] && $(BIN)/flexlab report "$(OUT)" results && exit $$status

patches: setup
	@$(BIN)/flexlab patches

# A file's tests stay together, since they share their guests.
test: guest
	@harness/setup-host.sh valgrind cmake gcc libc6-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

# In two halves at once, since most tests keep only one core busy. They divide by guest, because
# booting one and scanning it for leaks takes a minute.
test-debug: debug-guest
	@harness/setup-host.sh cmake gcc libc6-dev
	$(DEBUG_TESTS) -k 'not 2cores' & other=$$!; status=0; \
	$(DEBUG_TESTS) -k 2cores || status=$$?; \
	$(BIN)/pytest -q --guest=sanitized -m 'sanitized and not long' || status=$$?; \
	wait $$other && exit $$status

test-long: guest debug-guest
	@harness/setup-host.sh udev kmod valgrind slurmctld slurmd slurm-client
	$(BIN)/pytest -m 'long and not fuzz'
	$(BIN)/pytest --guest=debug -m 'kernel and long'

fuzz: debug-guest
	FUZZ_SECONDS=$(FUZZ_SECONDS) FUZZ_SEED=$(FUZZ_SEED) $(BIN)/pytest --guest=debug -m fuzz -rP

lint:
	@harness/setup-host.sh clang-format clang-tidy shellcheck
	harness/lint.sh

format:
	@harness/setup-host.sh clang-format
	$(BIN)/ruff check --quiet --fix-only .
	$(BIN)/ruff format --quiet .
	find userspace guest-rootfs harness -name '*.[ch]' -exec clang-format -i {} +
	$(BIN)/python harness/tools/calltable.py
