# shellcheck shell=bash
# Installs Debian packages, but only those whose program, header or file is missing.

# is_present WHAT: a path, a <header>, or a program.
is_present() {
  case $1 in
    /*) compgen -G "$1" >/dev/null ;;
    \<*) printf '#if !__has_include(%s)\n#error\n#endif\n' "$1" | c++ -E -x c++ - >/dev/null 2>&1 ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

apt_install() {
  local sudo=() options=(-qq -o Acquire::Retries=1 -o DPkg::Lock::Timeout=120)
  ((EUID == 0)) || sudo=(sudo)
  command -v apt-get >/dev/null || return
  echo "Installing $*" >&2
  "${sudo[@]}" apt-get "${options[@]}" update || true # stale lists may still serve
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get "${options[@]}" install -y --no-install-recommends "$@" >/dev/null
}

# ensure required|optional PACKAGE=WHAT...
ensure() {
  local need=$1 entry lacking=()
  for entry in "${@:2}"; do is_present "${entry#*=}" || lacking+=("${entry%%=*}"); done
  ((${#lacking[@]} == 0)) || apt_install "${lacking[@]}" && return
  if [[ $need == required ]]; then
    echo "Cannot install ${lacking[*]}. Install these or their equivalents, and try again." >&2
    exit 1
  fi
  echo "Going on without ${lacking[*]}, and without the parts that need them." >&2
}

install_build_packages() {
  ensure required g++=c++ cmake=cmake ninja-build=ninja
  ensure required 'libgtest-dev=<gtest/gtest.h>' 'libgmock-dev=<gmock/gmock.h>' \
    'libbenchmark-dev=<benchmark/benchmark.h>' 'libcli11-dev=<CLI/CLI.hpp>' \
    'libfmt-dev=<fmt/format.h>' 'nlohmann-json3-dev=<nlohmann/json.hpp>' 'zlib1g-dev=<zlib.h>'
  ensure optional 'libjs-dygraphs=/usr/share/javascript/dygraphs' \
    'libvulkan-dev=<vulkan/vulkan_core.h>'
}

install_test_packages() {
  ensure required g++=c++
  ensure optional 'librapidcheck-dev=<rapidcheck.h>' python3=python3
}

install_rocm_packages() {
  ensure required 'libdrm-dev=<libdrm/amdgpu.h>' patchelf=patchelf
}
