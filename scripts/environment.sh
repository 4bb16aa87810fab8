# shellcheck shell=bash
# The project's Python environment in .env, and the optional libraries that tests load.
# Source it after system.sh, at the root of the repository.

environment=$PWD/.env

# Named alike on conda-forge and PyPI.
python_packages=(pip 'numpy>=2.2' 'nanobind>=2.12,<3' scikit-build-core torchvision timm
  scikit-image scikit-learn matplotlib pytest pytest-xdist hypothesis
  'ruff>=0.16,<0.17' 'mypy>=1.20,<1.21')
oldest_pytorch=2.10
pytorch_versions=">=$oldest_pytorch,<2.14"

conda_program() { command -v micromamba || command -v conda; }

# once <folder> <command>...: runs the command unless it has already succeeded for that folder.
once() {
  local stamp=$1/.made-by
  shift
  [[ -f $stamp && $(<"$stamp") == "$*" ]] && return 0
  "$@" && echo "$*" >"$stamp"
}

conda_install() {
  local prefix=$1 verb=create
  shift
  [[ -d $prefix/conda-meta ]] && verb=install
  say "installing $* into $prefix"
  "$(conda_program)" "$verb" --quiet --yes --prefix "$prefix" --override-channels \
    --channel conda-forge "$@"
}

venv_install() {
  local headers='import ensurepip, sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
  python3 -c "$headers" 2>/dev/null || install_missing python3-venv python3-dev
  say "installing $* into $environment"
  python3 -m venv "$environment" && "$environment/bin/python" -m pip install --quiet "$@"
}

make_python_environment() {
  if conda_program >/dev/null && [[ ! -f $environment/pyvenv.cfg ]]; then
    local pytorch="pytorch-cpu"
    nvidia-smi >/dev/null 2>&1 && pytorch="pytorch-gpu"
    once "$environment" conda_install "$environment" python=3.12 "$pytorch$pytorch_versions" \
      'onednn=3.*=omp*' "${python_packages[@]}"
  else
    once "$environment" venv_install "torch$pytorch_versions" "${python_packages[@]}"
  fi || say "cannot complete $environment; trying with what is there"
  # PyTorch's OpInfo database imports expecttest, which conda-forge lacks. TVM's wheel has dlpack.h.
  local wheels=(expecttest apache-tvm-ffi 'onnx>=1.21,<1.25' 'onnxruntime>=1.24,<1.33')
  "$environment/bin/python" -m pip install --quiet --root-user-action=ignore "${wheels[@]}" ||
    say "cannot install ${wheels[*]}; tests that need them will be skipped"
  # Only for its ONNX model.
  "$environment/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps \
    'silero-vad>=6,<7' || say "cannot install silero-vad; the test that needs it will be skipped"
}

# optional_library <folder in .env> <conda-forge package or option>...
optional_library() {
  if ! conda_program >/dev/null || ! once "$environment/$1" conda_install "$environment/$1" "${@:2}"; then
    say "cannot install ${*:2} from conda-forge; tests that need it will be skipped"
  fi
}

# Prints the first of its arguments that exists.
first_file() {
  local file
  for file in "$@"; do
    if [[ -f $file ]]; then echo "$file" && return 0; fi
  done
  return 1
}

provide_nvrtc() {
  [[ -z ${SAILFIN_NVRTC:-} ]] || return 0
  first_file {"${CUDA_HOME:-/usr/local/cuda}",/usr/local/cuda}/lib{64,}/libnvrtc.so.* >/dev/null &&
    return 0
  # PyTorch's GPU builds bring their own.
  local places=("$environment/lib" "$environment"/lib/python3*/site-packages/nvidia/*/lib) place
  for place in "${places[@]}" "$environment/cuda/lib"; do
    if [[ $place == "$environment/cuda/lib" ]]; then optional_library cuda 'cuda-nvrtc=13.0'; fi
    if SAILFIN_NVRTC=$(first_file "$place"/libnvrtc.so.*); then
      export SAILFIN_NVRTC
      return 0
    fi
  done
}

# The oldest release that the plugin supports: its headers, and its library for the C++ example.
provide_onnxruntime() {
  [[ -z ${ONNXRUNTIME_ROOT:-} ]] || return 0
  optional_library onnxruntime --no-deps 'onnxruntime-cpp=1.24.2=*cpu' libstdcxx
  export ONNXRUNTIME_ROOT=$environment/onnxruntime
}

# Its CPU build, for the same Python as the environment's.
provide_oldest_pytorch() {
  local version
  version=$("$environment/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
  optional_library oldest-pytorch "python=$version" "pytorch-cpu=$oldest_pytorch" numpy pytest \
    pytest-xdist
}

provide_rocm() {
  first_file "${ROCM_PATH:-/opt/rocm}"/lib/libhiprtc.so.* >/dev/null && return 0
  optional_library rocm hip-runtime-amd=6.3.3
  export ROCM_PATH=$environment/rocm
}
