#!/bin/bash
# Checks the Python package. All but `gpu` download what they need into ~/.cache/lamina.
#
#   check.sh package       today's and past releases' tests on a wheel in a fresh environment
#   check.sh git           an install from git, on a machine that lacks the command's libraries
#   check.sh torch         the allocator against two PyTorch versions, with no card
#   check.sh gpu [ARG...]  builds and tests in the Python that runs it, which has PyTorch, pytest,
#                          scikit-build-core and nanobind; the arguments go to pytest
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lamina/python
tools=$cache/tools/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
cd "$scratch"

prepare_tools() {
  [ -x "$tools/pip" ] || "$python" -m venv "$cache/tools"
  if ! "$tools/pip" install --no-compile nanobind scikit-build-core; then
    echo "skipped: pip cannot install the build tools"
    exit 77
  fi
}

# Makes the environment $1 and installs the remaining arguments there.
install_fresh() {
  "$python" -m venv --without-pip "$1"
  "$tools/pip" --python "$1/bin/python" install --no-compile "${@:2}"
}

# configure_builds UNOPTIMISED_TARGETS [CMAKE_OPTION...]
# With the main build's compiler and flags, in a folder as deep, a compiler cache has the rest.
configure_builds() {
  export SKBUILD_BUILD_DIR=build/wheel
  export CMAKE_ARGS="-DLAMINA_WERROR=${WERROR:-OFF} -DUNOPTIMISED=$1 ${*:2}
    -DCMAKE_PROJECT_lamina_INCLUDE=$root/python/tests/Unoptimised.cmake"
}

install_wheel() {
  configure_builds "lamina_traces;lamina_cli"
  "$tools/pip" wheel --no-index --no-build-isolation "$root"
  install_fresh from-wheel lamina-*.whl numpy pytest
}

case ${1:-} in
  package)
    prepare_tools
    install_wheel
    if compgen -G "$root/build/wheel/_deps/*"; then
      echo "The build downloaded these, although the libraries are installed." >&2
      exit 1
    fi
    "$root/cts/system/install/use_command.sh" from-wheel/bin/lamina
    from-wheel/bin/python -m pytest -q -m "not gpu and not headers" "$root/python/tests"
    for release in "$root"/cts/abi/frozen/releases/*; do
      from-wheel/bin/python -B "$root/cts/abi/frozen/old_programs.py" python "$release" old
    done
    ;;
  git)
    prepare_tools
    configure_builds "lamina_traces;lamina_cli;_core;nanobind-static" \
      -DCMAKE_DISABLE_FIND_PACKAGE_{CLI11,fmt,nlohmann_json,ZLIB}=ON \
      -DCMAKE_IGNORE_PATH=/usr/share/javascript/dygraphs
    # pip clones into TMPDIR.
    TMPDIR=$scratch CCACHE_BASEDIR=$scratch install_fresh from-git --no-clean "git+file://$root" pytest
    ls -d pip-req-build-*/build/wheel/_deps/{cli11,fmt,nlohmann_json,zlib,dygraphs}-src
    WITH_PAGE=1 "$root/cts/system/install/use_command.sh" from-git/bin/lamina
    from-git/bin/python -m pytest -q "$root/python/tests/test_install.py"
    ;;
  torch)
    prepare_tools
    for version in ${LAMINA_TORCH_VERSIONS:-2.11.0 2.16.0}; do
      LAMINA_TEST_TORCHES+="$("$root/scripts/fetch_torch.sh" "$version") "
    done
    export LAMINA_TEST_TORCHES
    install_wheel
    LAMINA_TEST_NANOBIND=$("$tools/python" -m nanobind --include_dir) \
      from-wheel/bin/python -m pytest -q -m headers "$root/python/tests"
    ;;
  gpu)
    # Without a card every test would be skipped, and the check would pass.
    "$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no GPU")'
    "$python" -m pip install --no-index --no-deps --no-build-isolation --target site "$root"
    PYTHONPATH=$scratch/site${PYTHONPATH:+:$PYTHONPATH} \
      "$python" -m pytest -m gpu "$root/python/tests" "${@:2}"
    ;;
  *)
    sed -n '2,8s/^# \?//p' "$0" >&2
    exit 2
    ;;
esac
