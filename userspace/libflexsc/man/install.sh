#!/bin/sh
# Installs the manual pages under $1, with a link for each further name in a page's NAME section.
set -eu
for page in "$(dirname "$0")"/*.[237]; do
    file=$(basename "$page")
    section=${file##*.}
    install -D -m 644 -t "$1/man$section" "$page"
    for name in $(sed -n '/^\.SH NAME/,/\\-/{/^\./d; s/\\-.*//; s/,/ /g; p}' "$page" | xargs); do
        [ "$name.$section" = "$file" ] || ln -sf "$file" "$1/man$section/$name.$section"
    done
done
