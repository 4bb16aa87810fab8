#!/usr/bin/env bash
# Needs the build tree and the environment that test.sh leaves.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/system.sh

install_missing clang-format-19:clang-format-19 clang-tidy-19:clang-tidy-19

mapfile -t sources < <(find . \( -name build -o -name '.?*' \) -prune -o -type f \
  -regex '.*\.\(c\|h\|cpp\|hpp\|cu\|cuh\)' -print)
clang-format-19 --dry-run --Werror "${sources[@]}"

.env/bin/ruff format --check --quiet
.env/bin/ruff check --quiet
.env/bin/mypy

# Tests are left out, and Highway's kernels are read for one target, to keep this short.
# GCC 12's stable_sort uses a function that it has deprecated itself.
# Clang cannot read the headers that GCC precompiled, and reads their text.
.env/bin/python "$(command -v run-clang-tidy-19)" -clang-tidy-binary clang-tidy-19 -quiet \
  -p build/test -j "$(nproc)" -extra-arg=-DHWY_COMPILE_ONLY_STATIC \
  -extra-arg=-Wno-unknown-warning-option -extra-arg=-Wno-deprecated-declarations \
  -extra-arg=-Wno-ignored-gch \
  "^$PWD/(src|cli|dropin|onnxruntime|python|examples|build/test/(src|cli|dropin|onnxruntime|python)/.*/Unity)/"
