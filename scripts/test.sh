#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/system.sh
source scripts/environment.sh

install_missing "${build_packages[@]}" libgtest-dev libgmock-dev
# For the tests of the HIP declarations, the installed package and the drawings.
install_missing libamdhip64-dev clang-19:clang-19 pkg-config:pkg-config graphviz:dot
make_python_environment
provide_nvrtc
provide_rocm
provide_onnxruntime
use_ccache
export DNNLROOT=${DNNLROOT:-$environment}

python=$environment/bin/python
with_python=ON
"$python" -c 'import nanobind' || with_python=OFF

cmake --preset test -DSAILFIN_BUILD_PYTHON=$with_python -DPython_EXECUTABLE="$python"
cmake --build --preset test
ctest --preset test --parallel "$(nproc)"

if [[ $with_python == OFF ]]; then
  say "the C++ tests passed, but the Python tests cannot run without $environment"
  exit 1
fi
# With the test preset's flags, so that ccache has every object already.
"$python" -m pip install --quiet --no-build-isolation --no-deps --force-reinstall \
  --root-user-action=ignore -Cbuild-dir=build/wheel -Ccmake.define.SAILFIN_WARNINGS_AS_ERRORS=ON .
# By default the files with the fewest tests come last, and some of those take the longest.
pytest=(pytest --quiet --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder)
"$python" -m "${pytest[@]}"

# The tests that lean most on PyTorch's private calls. `make test-pytorch` runs them all.
provide_oldest_pytorch
if [[ -f $environment/oldest-pytorch/.made-by ]]; then
  PYTHONPATH=$PWD/build/test/python "$environment/oldest-pytorch/bin/python" -m "${pytest[@]}" \
    tests/python/test_torch_{tracers,recomputation,fallback}.py -k 'not make_fx and not export'
fi
