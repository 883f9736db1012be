# shellcheck shell=bash
# The steps that the legs of .ci/run share. Each costly one is done once for each $WORK folder.

TOOLS=$WORK/tools
SDIST=$WORK/tflite_cy.tar.gz
SUITE=$WORK/suite
SECOND_LIBRARY=$WORK/second/pymicro_wakeword/lib/libtensorflowlite_c.so
ARM_LIBRARY=$WORK/arm/litert_lm/liblitert-lm.so

fail() {
    echo "$*" >&2
    exit 1
}

# system_packages PACKAGE...: install those that are missing. Legs that run side by side take turns.
system_packages() (
    flock 9
    dpkg --status "$@" &>/dev/null && exit
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
) 9>"$WORK/apt.lock"

# beside_busy_processes COMMAND...: run it while a spinning process competes for each core.
beside_busy_processes() (
    spinners=()
    trap 'kill "${spinners[@]}"' EXIT
    for _ in $(seq "$(nproc)"); do
        timeout 1200 bash -c 'while :; do :; done' &
        spinners+=($!)
    done
    "$@"
)

# new_venv PYTHON [FOLDER]: make an empty environment, which the other steps then use as $VENV.
new_venv() {
    VENV=${2:-$WORK/venv-$LEG}
    "$1" -m venv --clear "$VENV"
    install "pip>=25.1"
    "$VENV/bin/python" -VV
}

conda_venv() {
    local prefix=$WORK/python-$LEG
    command -v micromamba >/dev/null || fail "this leg needs micromamba, to fetch $1"
    [[ -d $prefix ]] || micromamba create --quiet --yes --prefix "$prefix" -c conda-forge "$1"
    new_venv "$prefix/bin/python"
    # These legs are about the version of Python. Its own flags would double the build's time.
    export CFLAGS=-O1
}

# host_venv PIP_ARGUMENT...: an environment with the wheel, the test tools and more.
host_venv() {
    host_wheel
    new_venv python3
    install "$WHEEL" --group test "$@"
}

install() {
    nice "$VENV/bin/python" -m pip install --quiet --no-compile "$@"
}

# install_sdist [PIP_ARGUMENT...]: pip's build environment keeps to the pins only if it is told to.
install_sdist() {
    install --build-constraint "$PIP_CONSTRAINT" "$SDIST" "$@"
}

release_tools() {
    local VENV
    [[ -x $TOOLS/bin/auditwheel ]] && return
    new_venv python3 "$TOOLS"
    install --group release
}

sdist() {
    release_tools
    [[ -f $SDIST ]] && return
    nice "$TOOLS/bin/python" -m build --quiet --sdist --outdir "$WORK/dist" "$ROOT"
    mkdir -p "$SUITE"
    tar -xzf "$WORK"/dist/*.tar.gz -C "$SUITE" --strip-components=1
    # The tests read the C files, but must import the installed package.
    rm "$SUITE/tflite_cy/__init__.py"
    mv "$WORK"/dist/*.tar.gz "$SDIST"
}

# Sets $WHEEL to a wheel for python3, built from the sdist.
host_wheel() {
    compgen -G "$WORK/dist/*.whl" >/dev/null ||
        nice "$TOOLS/bin/python" -m pip wheel --quiet --no-deps -w "$WORK/dist" \
            --build-constraint "$PIP_CONSTRAINT" "$SDIST"
    WHEEL=$(compgen -G "$WORK/dist/*.whl")
}

# pinned NAME: the requirement that pyproject.toml gives for it.
pinned() {
    grep -o "$1==[0-9.]*" "$ROOT/pyproject.toml"
}

# TFLite 2.17.1, the portable extra's runtime.
second_library() {
    release_tools
    [[ -f $SECOND_LIBRARY ]] && return
    VENV=$TOOLS install --no-deps --target "$WORK/second" "$(pinned pymicro-wakeword)"
}

# The default runtime's aarch64 build, which the kernels are compared with under qemu.
arm_library() {
    release_tools
    [[ -f $ARM_LIBRARY ]] && return
    VENV=$TOOLS install --no-deps --target "$WORK/arm" --platform manylinux_2_27_aarch64 \
        --only-binary :all: "$(pinned litert-lm-api)"
}

# outside COMMAND...: run it in an empty folder, where nothing shadows the installed package.
outside() {
    (cd "$(mktemp -d -p "$WORK")" && PATH=$VENV/bin:$PATH "$@")
}

try_as_a_user() {
    local model
    outside python "$ROOT/examples/demo.py"
    model=$(outside python -c "from tflite_cy import samples; print(samples.digits_model())")
    [[ $model == "$(realpath "$VENV")"/* ]] || fail "$model is not the installed copy"
    outside tflite-cy inspect "$model"
}

# run_tests PYTEST_ARGUMENT...: the sdist's tests, all unless some are named, on $VENV's package.
run_tests() {
    [[ $* == *"$SUITE/"* ]] || set -- "$@" "$SUITE/tests"
    outside pytest --quiet --dist worksteal "$@"
}
