# shellcheck shell=bash
# Installers for the programs that the lab and CI need. Source this file.
#
# Each need_* function leaves its program on PATH. To add a program, write one more and call it
# from need_lab_tools.

LEGATE_CACHE="${XDG_CACHE_HOME:-$HOME/.cache}/legate"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$LEGATE_CACHE/target}"
# Debian keeps `ip` in sbin, which is not on an ordinary user's PATH.
export PATH="$LEGATE_CACHE/bin:$PATH:/usr/sbin:/sbin"
mkdir -p "$LEGATE_CACHE/bin" "$LEGATE_CACHE/tools"

need_lab_tools() {
    need_build_tools
    use_old_glibc
    have unshare || from_apt util-linux
    have ip || from_apt iproute2
    # The commands in the guides use these three.
    have curl || from_apt curl
    have jq || from_apt jq
    have python3 || from_apt python3
    need_from_conda vault
    have openssl || from_apt openssl
    have ssh-keygen || from_apt openssh-client
    need_from_pypi moto_server moto 'moto[server]'
    need_from_pypi schemathesis schemathesis 'schemathesis==4.*'
    need_kubernetes
    need_postgres
    have nginx || from_apt nginx-light
    have squid || from_apt squid
    have tinyproxy || from_apt tinyproxy
    have faketime || from_apt faketime
    have lighttpd || from_apt lighttpd
    have apache2 || from_apt apache2-bin
    have krb5kdc || from_apt krb5-kdc krb5-admin-server krb5-user
    [[ -e /usr/lib/apache2/modules/mod_auth_gssapi.so ]] || from_apt libapache2-mod-auth-gssapi
    have pgbouncer || from_apt pgbouncer
    have brotli || from_apt brotli
    have zstd || from_apt zstd
    have chromedriver || from_apt chromium chromium-driver fonts-inter fonts-dejavu-core
    have git || from_apt git
    need_from_conda gitea
    # The package on conda-forge has no promtool.
    have promtool || from_apt prometheus
    need_node_programs
    need_python_programs
}

need_build_tools() {
    have cargo || stop "cargo is not on PATH. Install Rust with rustup, then run this again."
    have cc || from_apt build-essential
}

# Makes cargo compile and link against glibc 2.28, so that the binaries run on RHEL 8 wherever they were built.
# The tests use it too, so that they run what a release links to.
use_old_glibc() {
    local arch platform prefix="$LEGATE_CACHE/tools/sysroot" compiler="$LEGATE_CACHE/bin/cc-glibc-2.28" sysroot
    [[ $(getconf GNU_LIBC_VERSION) == "glibc 2.28" ]] && return
    arch=$(uname -m)
    platform=${arch/x86_64/64}
    sysroot="$prefix/$arch-conda-linux-gnu/sysroot"
    if [[ ! -x $compiler ]]; then
        install_from_conda "$prefix" "sysroot_linux-$platform=2.28" ||
            stop "Could not install glibc 2.28 from conda-forge. Put micromamba on PATH, or build on RHEL 8."
        # The compiler's own libgcc_s names newer symbols. The target machine's copy is the one that is loaded.
        cat >"$compiler" <<END
#!/bin/sh
exec cc --sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -L"$sysroot/lib64" "\$@" -Wl,--allow-shlib-undefined
END
        chmod +x "$compiler"
    fi
    export "CC_${arch}_unknown_linux_gnu=$compiler" "CARGO_TARGET_${arch^^}_UNKNOWN_LINUX_GNU_LINKER=$compiler"
}

need_cxx() {
    have c++ || from_apt g++
}

need_from_conda() {
    cached "$1" || from_conda "$@" || have "$1" ||
        stop "$1 is missing. Put it on PATH, or micromamba so that it can be installed."
}

# Usage: need_from_pypi PROGRAM VIRTUAL_ENV_NAME PIP_REQUIREMENT
need_from_pypi() {
    cached "$1" && return
    local venv="$LEGATE_CACHE/tools/$2"
    python3 -c 'import ensurepip' 2>/dev/null || from_apt python3-venv
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$3"
    expose "$venv/bin/$1"
}

# The scripts are copied beside their packages, so that no package is installed in the checkout.
need_node_programs() {
    export LEGATE_NODE="$LEGATE_CACHE/tools/node-programs"
    need_from_conda node nodejs=24
    mkdir -p "$LEGATE_NODE"
    if ! cmp -s tests/lab/node/package.json "$LEGATE_NODE/installed"; then
        cp tests/lab/node/package.json "$LEGATE_NODE"
        PATH="$LEGATE_CACHE/tools/node/bin:$PATH" npm install --silent --ignore-scripts --prefix "$LEGATE_NODE"
        expose "$LEGATE_NODE"/node_modules/@foundry-rs/anvil-linux-*/bin/anvil
        cp tests/lab/node/package.json "$LEGATE_NODE/installed"
    fi
    cp tests/lab/node/*.ts "$LEGATE_NODE"
}

# Installs the libraries that the scripts in tests/lab/python use, and the tools that check those scripts.
need_python_programs() {
    export LEGATE_PYTHON="$LEGATE_CACHE/tools/python-programs"
    cmp -s tests/lab/python/requirements.txt "$LEGATE_PYTHON/installed" && return
    python3 -c 'import ensurepip' 2>/dev/null || from_apt python3-venv
    python3 -m venv --clear "$LEGATE_PYTHON"
    "$LEGATE_PYTHON/bin/pip" install --quiet --disable-pip-version-check --requirement tests/lab/python/requirements.txt
    cp tests/lab/python/requirements.txt "$LEGATE_PYTHON/installed"
}

need_benchmark_peers() {
    have curl || from_apt curl
    have ssh || from_apt openssh-client
    # Debian's package would also start a login server on this machine.
    need_from_conda sshd openssh
    export LEGATE_SNYK="$LEGATE_CACHE/tools/snyk-broker"
    have nginx || from_apt nginx-light
    have wrk || from_apt wrk
    have valgrind || from_apt valgrind
    need_from_conda vault
    need_from_conda node nodejs=24
    cmp -s tests/bench/snyk-broker/package.json "$LEGATE_SNYK/installed" && return
    mkdir -p "$LEGATE_SNYK"
    cp tests/bench/snyk-broker/*.json "$LEGATE_SNYK"
    PATH="$LEGATE_CACHE/tools/node/bin:$PATH" npm install --silent --ignore-scripts --prefix "$LEGATE_SNYK"
    cp tests/bench/snyk-broker/package.json "$LEGATE_SNYK/installed"
}

need_kubernetes() {
    need_from_conda etcd
    need_from_conda kube-apiserver kubernetes-server
}

# Debian keeps the server's programs off PATH.
need_postgres() {
    local program
    have postgres && have initdb && have psql && have pg_dump && have pgbench && return
    from_apt postgresql
    for program in /usr/lib/postgresql/*/bin/{postgres,initdb,psql,pg_dump,pgbench}; do
        expose "$program"
    done
}

need_cargo_cyclonedx() {
    have cargo-cyclonedx || cargo install --locked --root "$LEGATE_CACHE" cargo-cyclonedx
}

need_cargo_deny() {
    have cargo-deny || from_conda cargo-deny || cargo install --locked --root "$LEGATE_CACHE" cargo-deny
}

need_shellcheck() {
    have shellcheck || from_conda shellcheck || from_apt shellcheck
}

# Replaces this shell with the command, in a network namespace that has only loopback.
in_the_lab() {
    local isolated
    if unshare -nm true 2>/dev/null; then
        isolated=(unshare -nm)
    elif unshare -rnm true 2>/dev/null; then
        isolated=(unshare -rnm)
    else
        stop "The lab needs a network namespace. Run it as root, or allow unprivileged user namespaces."
    fi
    export AWS_EC2_METADATA_DISABLED=true LEGATE_LAB=1
    # Killed programs leave files in /dev/shm, where a later run would trip over them.
    exec "${isolated[@]}" sh -c 'ip link set lo up && mount -t tmpfs lab /dev/shm && exec "$@"' lab "$@"
}

# Installs a program from the conda-forge package of the same name. A second argument names another package.
# Fails without micromamba.
from_conda() {
    local prefix="$LEGATE_CACHE/tools/$1"
    install_from_conda "$prefix" "${2:-$1}" && expose "$prefix/bin/$1"
}

# Usage: install_from_conda PREFIX PACKAGE
install_from_conda() {
    have micromamba &&
        rm -rf "$1" &&
        micromamba create --quiet --yes --root-prefix "$LEGATE_CACHE/mamba" --prefix "$1" \
            --override-channels --channel conda-forge "$2"
}

from_apt() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo --non-interactive)
    if ! { have apt-get && "${as_root[@]}" apt-get update --quiet=2 &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --no-install-recommends "$@"; }; then
        stop "Could not install the Debian package $*. Install it or its equivalent, then run this again."
    fi
}

# Links a program onto PATH. Call it last, so that an interrupted install is repeated and never used.
expose() {
    ln -sf "$1" "$LEGATE_CACHE/bin/"
}

cached() {
    [[ -x "$LEGATE_CACHE/bin/$1" ]]
}

have() {
    command -v "$1" >/dev/null
}

stop() {
    echo "error: $1" >&2
    exit 1
}
