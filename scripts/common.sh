# shellcheck shell=bash
# What the other scripts share. All that it prints goes to stderr.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
build=$root/build
# shellcheck disable=SC2034 # The other scripts use it.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/doppio-checks

# configure [CMAKE_OPTION...]: keeps the generator and the options of an existing build folder.
# DOPPIO_WERROR=ON in the environment makes compiler warnings errors.
configure() {
  local options=("$@" ${DOPPIO_WERROR:+"-DDOPPIO_WERROR=$DOPPIO_WERROR"})
  if [[ ! -f $build/CMakeCache.txt ]]; then
    options+=(-G Ninja)
    if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  fi
  # With no card here, the oldest and the most tested show that the kernels compile.
  command -v nvidia-smi >/dev/null || export CUDAARCHS=${CUDAARCHS:-75;90-real}
  cmake -S "$root" -B "$build" "${options[@]}" >&2
}

is_configured() { [[ -f $build/build.ninja || -f $build/Makefile ]]; }

# make_venv FOLDER REQUIREMENTS [VENV_OPTION...]: does nothing if the folder has them already.
make_venv() {
  cmp --silent "$2" "$1/requirements.txt" && return
  echo "Installing in $1: $(xargs <"$2")" >&2
  /usr/bin/python3 -m venv --clear "${@:3}" "$1" &&
    "$1/bin/pip" install --quiet --no-compile --requirement "$2" >&2 &&
    cp "$2" "$1/requirements.txt"
}

# configure_all LOG_LEVEL: with the tests and the Python package, whose tests use PyTorch if the
# system's Python has it.
configure_all() {
  make_venv "$build/python-tools" "$root/python/requirements.txt" --system-site-packages &&
    configure -DDOPPIO_TESTS=ON -DDOPPIO_PYTHON=ON \
      -DPython_EXECUTABLE="$build/python-tools/bin/python" --log-level="$1"
}

# compile TARGET: prints nothing if it is up to date. Two scripts at once take turns.
compile() {
  CCACHE_BASEDIR=$root flock "$build" \
    cmake --build "$build" --parallel "$(nproc)" --target "$1" </dev/null |
    sed --unbuffered '/^ninja: no work to do/d; /\] Built target /d' >&2
}
