# shellcheck shell=bash
# Installs missing Debian packages, for tests/run and .ci/run.

# Usage: install_packages PACKAGE...
install_packages() {
    local sudo=()
    if ((EUID != 0)); then sudo=(sudo); fi
    echo "installing $*" >&2
    if ! { "${sudo[@]}" apt-get update -qq &&
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "$@"; }; then
        echo "cannot install $*; install that (the names are Debian's), and run this again" >&2
        exit 1
    fi
}

# Usage: need COMMAND:PACKAGE...
need() {
    local pair missing=()
    for pair; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    if ((${#missing[@]})); then install_packages "${missing[@]}"; fi
}

# A shell that is not a login shell may not have rustup's folder in its path.
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
