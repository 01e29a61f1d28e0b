#!/bin/sh
# Every static check. `make format` fixes what a tool can fix.
set -eu
cd "$(dirname "$0")/.."

echo "ruff, mypy, import-linter"
.venv/bin/ruff check --quiet .
.venv/bin/ruff format --quiet --check .
.venv/bin/mypy --no-error-summary
.venv/bin/lint-imports --no-cache

echo "shellcheck"
grep -rlZ '^#!/bin/sh' .ci harness/*.sh harness/flexlab harness/tests/programs guest-rootfs userspace | xargs -0 shellcheck

echo "clang-format, clang-tidy"
find userspace guest-rootfs harness -name '*.[ch]' -exec clang-format --dry-run -Werror {} +
(
    cd userspace
    flags=$(make --silent --no-print-directory print-flags)
    others=$(../.venv/bin/python ../harness/tools/headers.py)
    # shellcheck disable=SC2086 # the flags are separate words
    find . ../guest-rootfs ../harness -name '*.c' -print0 |
        xargs -0 -P "$(nproc)" -I{} clang-tidy --quiet {} -- $flags $others -Iports/nginx/flexsc \
            -fno-caret-diagnostics
)

echo "checkpatch"
.venv/bin/python harness/tools/checkpatch.py
