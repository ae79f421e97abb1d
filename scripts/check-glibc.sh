#!/bin/sh
# Fails if a program needs a newer glibc than Lambda's provided.al2023 has, since it would not start there.
set -eu
limit=GLIBC_2.34

for program; do
    versions=$(readelf --version-info "$program")
    newest=$(printf '%s\n' "$versions" "$limit" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
    if [ "$newest" != "$limit" ]; then
        echo "$program needs $newest, and Lambda has $limit" >&2
        exit 1
    fi
done
