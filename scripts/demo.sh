#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/system.sh

install_missing "${build_packages[@]}"
use_ccache
cmake --preset release
cmake --build --preset release
build/release/sailfin info
build/release/sailfin bench --quick
