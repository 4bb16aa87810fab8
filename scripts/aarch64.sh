#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/system.sh

install_missing "${build_packages[@]}" g++-aarch64-linux-gnu qemu-user
libraries=({libhwy,libfmt,libgtest,libgmock}-dev:arm64)
if ! dpkg --status "${libraries[@]}" &>/dev/null; then
  say "adding the arm64 architecture to dpkg, and installing ${libraries[*]}"
  as_root dpkg --add-architecture arm64
  apt_get update
  apt_get install --no-install-recommends -y "${libraries[@]}"
fi
use_ccache

cmake --preset aarch64
cmake --build build/aarch64 --target cpu_test int8_test
ctest --test-dir build/aarch64 --tests-regex '^(Cpu|Int8)' --parallel "$(nproc)" --output-on-failure "$@"
