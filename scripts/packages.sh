#!/usr/bin/env bash
# Packages what is committed. PyTorch's wheels make this a download of several gigabytes.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/system.sh

install_missing "${build_packages[@]}" python3-venv python3-dev
use_ccache
root=$PWD
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$root" source

# in_new_environment <what pip installs>...
in_new_environment() {
  say "installing $*"
  python3 -m venv --clear environment
  environment/bin/pip install --quiet "$@"
}

# compiles_with_its_own_nvrtc: even if the machine has a toolkit.
compiles_with_its_own_nvrtc() {
  SAILFIN_CACHE_DIR=$(mktemp -d -p .) SAILFIN_LOG=1 environment/bin/sailfin precompile --arch sm_90a \
    --filter resnet_stem,bert_hidden --types bf16 --layouts last 2>log.txt
  grep "using NVRTC .* from $work/environment/" log.txt
}

# is_complete <wheel>: it has the plugin, the drop-in, the licence of all that NOTICE lists, and nothing besides
# that auditwheel had to add.
is_complete() {
  python3 -m zipfile --extract "$1" unpacked
  test -f unpacked/sailfin/libsailfin_onnxruntime.so
  test -f unpacked/sailfin/sailfin-dropin/libcudnn.so.9
  test ! -e unpacked/sailfin.libs
  for name in fmt hwy nlohmann_json xxhash CLI11 dlpack nanobind robin_map onnxruntime; do
    grep -qi copyright unpacked/sailfin-*.dist-info/licenses/$name.txt
  done
}

runs_the_examples() {
  environment/bin/sailfin info --check | tail -n 1
  environment/bin/python source/examples/train_digits.py --epochs 2
  environment/bin/python source/examples/classify.py
}

for program in C:pool.c CXX:residual_block.cpp; do
  cmake -G Ninja -S source/tests/consumer -B consumer --fresh -DCHECKOUT="$work/source" \
    -DLANGUAGE="${program%:*}" -DPROGRAM="$work/source/examples/${program#*:}" >/dev/null
  cmake --build consumer >/dev/null
  consumer/program | tail -n 1
done

in_new_environment build auditwheel patchelf
environment/bin/python -m build --outdir dist source >/dev/null
PATH=$work/environment/bin:$PATH auditwheel repair --wheel-dir repaired dist/*.whl
wheel=$(echo repaired/*manylinux*.whl)
is_complete "$wheel"

for extra in cu12 cu13; do
  in_new_environment "${wheel}[$extra]"
  compiles_with_its_own_nvrtc
done

for package in "$wheel" dist/*.tar.gz "git+file://$root"; do
  in_new_environment "$package" torch timm scikit-image scikit-learn
  runs_the_examples
done
compiles_with_its_own_nvrtc
say "every package works"
