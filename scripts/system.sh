# shellcheck shell=bash
# System packages, for the other scripts to source.

# A package, or package:command where any copy of that command will do.
# shellcheck disable=SC2034
build_packages=(g++:c++ cmake:cmake ninja-build:ninja ccache:ccache
  libhwy-dev libfmt-dev libcli11-dev libxxhash-dev nlohmann-json3-dev)

say() { echo "sailfin: $*" >&2; }

have() { command -v "$1" >/dev/null; }

is_installed() {
  if [[ $1 == *:* ]]; then
    have "${1#*:}"
  else
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
  fi
}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

apt_get() { as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@"; }

# Never fails: the build may find or fetch what it needs some other way.
install_missing() {
  local wanted missing=()
  for wanted in "$@"; do
    is_installed "$wanted" || missing+=("${wanted%%:*}")
  done
  ((${#missing[@]} > 0)) || return 0
  if have apt-get && { ((EUID == 0)) || have sudo; }; then
    say "installing ${missing[*]}"
    apt_get update || true
    apt_get install --no-install-recommends -y "${missing[@]}" && return 0
  fi
  say "cannot install ${missing[*]}; trying with what is here"
}

use_ccache() {
  export CC=${CC:-cc} CXX=${CXX:-c++}
  if have ccache; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi
  # So that the test preset and the wheel share one compile, precompiled headers included.
  export CCACHE_BASEDIR=$PWD CCACHE_SLOPPINESS=pch_defines,time_macros
}
