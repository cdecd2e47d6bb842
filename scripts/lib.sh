# What the scripts share. Sourced; everything here writes to standard error alone.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${XDG_CACHE_HOME:-${HOME:-$root/build}/.cache}/lockstep/venv

say() { echo "${0##*/}: $*" >&2; }

die() {
    say "error: $*"
    exit 2
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# ---- Packages ----
# A list has a line for each package: its name, then a command that succeeds if what it provides is
# there already, from whatever source. A name may be NEWER/OLDER, for one that was renamed.

has() { command -v "$1"; }

# shellcheck disable=SC2034
{
    build_packages='
        build-essential has c++
        meson has meson
        ninja-build has ninja
        pkg-config has pkg-config
        ca-certificates test -d /etc/ssl/certs
        openmpi-bin has mpirun
        libopenmpi-dev has_mpi_headers
        libcurl4-openssl-dev pkg-config libcurl
        libssl-dev pkg-config libcrypto
        libgnutls28-dev pkg-config gnutls
        libhwloc-dev pkg-config hwloc
        libjansson-dev pkg-config jansson
        libmicrohttpd-dev pkg-config libmicrohttpd
        libmsgpack-c-dev/libmsgpack-dev has_msgpack
        libpcre2-dev pkg-config libpcre2-8
        libsodium-dev pkg-config libsodium
        libutf8proc-dev pkg-config libutf8proc
        libyaml-dev pkg-config yaml-0.1
        libzmq3-dev pkg-config libzmq
        zlib1g-dev pkg-config zlib'
    python_packages='
        python3-venv python3 -m ensurepip --version'
    unit_packages='
        libcmocka-dev pkg-config cmocka'
    test_packages="$python_packages$unit_packages
        iproute2 has ip
        munge test -x /usr/sbin/munged
        slurm-client has sbatch
        slurmctld test -x /usr/sbin/slurmctld
        slurmd test -x /usr/sbin/slurmd
        mandoc has mandoc
        openssl has openssl
        patchelf has patchelf"
    lint_packages="$python_packages$unit_packages
        git has git
        clang has clang
        clang-format has clang-format
        clang-tidy has clang-tidy
        libomp-dev has_clang_file include/omp.h
        shellcheck has shellcheck"
    fuzz_packages='
        ccache has ccache
        clang has clang
        libomp-dev has_clang_file include/omp.h
        libclang-rt-dev/clang has_clang_file lib/*/libclang_rt.fuzzer*.a'
}

has_mpi_headers() { mpicc -E -include mpi.h -x c /dev/null; }
has_msgpack() { pkg-config msgpack-c || pkg-config msgpack; }
has_clang_file() { compgen -G "$(clang -print-resource-dir)/$1"; }

missing_packages() {
    local name probe
    printf '%s\n' "$@" | while read -r name probe; do
        read -ra probe <<<"$probe"
        [[ -z $name ]] || "${probe[@]}" </dev/null &>/dev/null || echo "$name"
    done | sort -u
}

# Turns each NEWER/OLDER into the one that this release has.
apt_names() {
    local name
    for name; do
        if [[ $name == */* && $(apt-cache show "${name%/*}" 2>/dev/null) ]]; then
            echo "${name%/*}"
        else
            echo "${name#*/}"
        fi
    done
}

# Installs all that is missing from these lists in one transaction, or nothing.
install_packages() {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    if ((EUID != 0)) || ! has apt-get >/dev/null; then
        mapfile -t missing < <(apt_names "${missing[@]}")
        say "packages are missing, and installing them takes root on Debian or Ubuntu."
        say "Nothing was changed. Run this, or ask your administrator to, and try again:"
        echo "    sudo apt-get update && sudo apt-get install --no-install-recommends ${missing[*]}" >&2
        exit 2
    fi
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    "${apt[@]}" update >&2 || say "apt-get update failed; trying the lists that are there"
    mapfile -t missing < <(apt_names "${missing[@]}")
    say "installing ${missing[*]}"
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null >/dev/null ||
        die "apt-get could not install them; see its message above"
}

# Brings the venv up to a file in tests/. Those files list every package, so pip resolves nothing.
install_python() (
    local wanted=$root/tests/$1 installed=$venv/$1
    mkdir -p "${venv%/*}" || die "set XDG_CACHE_HOME to a folder that you may write"
    exec 9>"$venv.lock"
    flock 9
    "$venv/bin/python" -c 'import pip' 2>/dev/null || python3 -m venv --clear "$venv"
    cmp -s "$wanted" "$installed" && exit
    say "installing tests/$1 into $venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
        --requirement "$wanted" >&2 || die "pip failed; see its message above"
    cp "$wanted" "$installed"
)

# ---- Building ----

if ! has nvcc >/dev/null && [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]]; then
    PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
fi

# configure FOLDER [-Doption=value ...]; a folder remembers its options.
configure() {
    local folder=$1 log option
    shift
    for option; do rm -f "$folder/default${option%%=*}"; done # See economize.
    if [[ ! -f $folder/build.ninja ]]; then
        log=$(meson setup "$folder" "$root" "$@" 2>&1)
    elif (($#)); then
        log=$(meson configure "$folder" "$@" 2>&1)
    fi || die "Meson could not configure $folder:"$'\n'"$log"
}

# compile FOLDER [TARGET ...]; on the cores that this process may use, not all of the host's.
compile() {
    ninja -C "$1" -j "$(nproc)" "${@:2}" >&2 || die "the build failed; see the messages above"
}

# plugins_of FOLDER: the targets of the CUDA plugins that it was configured for, one a line.
plugins_of() {
    ninja -C "$1" -t targets all | sed -n 's|^\(kernels/cuda/liblockstep-cuda[0-9]*\.so\):.*|\1|p'
}

has_plugin() { [[ $(plugins_of "$1") ]]; }

# economize FOLDER OPTION DEFAULT VALUE: spares this script a long build of the plugin, unless one is
# built or the user chose OPTION. Fails if it changed nothing.
economize() {
    local chosen
    chosen=$(sed -n "s/^$2 = //p" "$1/meson-private/cmd_line.txt")
    if [[ ${chosen:-$3} != "$3" ]] || ! has_plugin "$1" || compgen -G "$1/kernels/cuda/*.so" >/dev/null; then
        return 1
    fi
    configure "$1" "-D$2=$4"
    echo "-D$2=$3" >"$1/default-D$2"
}

# restore FOLDER [OPTION]: undoes that, so that no script inherits another's thrift.
restore() {
    local marks defaults
    mapfile -t marks < <(compgen -G "$1/default-D${2:-*}")
    ((${#marks[@]})) || return 0
    mapfile -t defaults < <(cat "${marks[@]}")
    configure "$1" "${defaults[@]}"
    compile "$1" build.ninja
}

# What the plugins load from the host, to suit its driver.
# shellcheck disable=SC2034
cuda_libraries='^lib(cu(da|blas)[a-zA-Z]*|nccl|nv[a-zA-Z-]*)\.so'

# compile_product FOLDER [TARGET ...]: all that is installed, without the tests.
compile_product() {
    local plugins
    compile "$1" build.ninja
    mapfile -t plugins < <(plugins_of "$1")
    compile "$@" lockstep manuals "${plugins[@]}"
}

# install_product FOLDER TREE: makes TREE, with what `meson install` puts under its prefix.
install_product() {
    local log program
    log=$(meson install -C "$1" --no-rebuild --destdir "$2.root" 2>&1) ||
        die "$1 is not built whole; run scripts/build -C $1. Meson said: ${log##*$'\n'}"
    program=$(find "$2.root" -type f -path '*/bin/lockstep')
    [[ $program ]] || die "$1 installs the program outside bin/; configure it with -Dbindir=bin"
    mv "${program%/bin/lockstep}" "$2"
    rm -rf "$2.root"
}
