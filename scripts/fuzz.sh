#!/usr/bin/env bash
# fuzz.sh [seconds for each target] [target]...
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/system.sh

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(c_calls graphs graph_json cache_entry dropout_state)

install_missing "${build_packages[@]}" libgtest-dev libgmock-dev clang-19 libclang-rt-19-dev llvm-19
use_ccache
cmake --preset fuzz
cmake --build build/fuzz --target fuzzers

cd build/fuzz
for target in "${targets[@]}"; do
  mkdir -p "corpus/$target"
  "./fuzz_$target" -max_total_time="$seconds" -timeout=60 -len_control=0 -max_len=4096 "corpus/$target"
done
