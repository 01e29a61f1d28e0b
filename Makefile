# The README says what each target is for.

BIN := .venv/bin
FIGURES := osdi10-modeswitch osdi10-fig9 osdi10-fig10 atc11-fig5 peers-http
OUT ?= out/figures
BACKEND ?= auto

.PHONY: figures guest setup patches test test-long lint format
.NOTPARALLEL:

figures: guest
	status=0; $(BIN)/flexlab run $(FIGURES) --backend $(BACKEND) --out "$(OUT)" || status=$$?; \
	$(BIN)/flexlab report "$(OUT)" && exit $$status

setup:
	@harness/setup-host.sh

guest: setup
	@$(BIN)/flexlab build $(if $(KERNEL),--kernel "$(KERNEL)")

patches: setup
	@$(BIN)/flexlab patches

test: guest
	$(BIN)/pytest

test-long: guest
	$(BIN)/pytest -m long

lint: setup
	harness/lint.sh

format: setup
	$(BIN)/ruff check --quiet --fix-only .
	$(BIN)/ruff format --quiet .
	find userspace guest-rootfs -name '*.[ch]' -exec clang-format -i {} +
