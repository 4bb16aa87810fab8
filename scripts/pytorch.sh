#!/usr/bin/env bash
# Needs the build tree and the environment that test.sh leaves. Each release takes about 7 GB.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/system.sh
source scripts/environment.sh

cmake --build --preset test --target sailfin_python
for release in "oldest torch==$oldest_pytorch.*" 'newest torch'; do
  python=build/pytorch-${release% *}/bin/python
  "$environment/bin/python" -m venv "${python%/bin/python}"
  "$python" -m pip install --quiet --upgrade "${release#* }" torchvision timm numpy pytest \
    expecttest onnx onnxruntime onnxscript
  say "testing $("$python" -c 'import torch; print("PyTorch", torch.__version__)')"
  PYTHONPATH=$PWD/build/test/python "$python" -m pytest --quiet \
    tests/python/test_torch_*.py tests/python/test_resnet.py
done
