# shellcheck shell=bash
# Installs missing Debian packages, for tests/run and .ci/run.

# Usage: install_packages PACKAGE...
install_packages() {
    local sudo=()
    if ((EUID != 0)); then sudo=(sudo); fi
    echo "installing $*" >&2
    if ! { "${sudo[@]}" apt-get update -qq &&
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "$@"; } >&2; then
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

# As `need`, for servers. They are only unpacked, since installing one would start it as a service.
need_unpacked() {
    local pair folder=$PWD/target/servers
    PATH=$PATH:/usr/sbin:$folder/usr/bin:$folder/usr/sbin
    for pair; do
        if command -v "${pair%%:*}" >/dev/null; then continue; fi
        local libraries
        install_packages dpkg
        mapfile -t libraries < <(apt-cache depends --important "${pair#*:}" |
            awk '$1 == "Depends:" && $2 ~ /^lib/ && $2 !~ /^libjs/ { print $2 }')
        install_packages "${libraries[@]}"
        mkdir -p "$folder"
        (cd "$folder" && apt-get download -qq "${pair#*:}" && dpkg -x ./*.deb . && rm ./*.deb)
    done
}

# Usage: python_packages VENV PIP_ARGUMENT...
python_packages() {
    local venv=$1
    shift
    need python3:python3
    if [[ ! -x $venv/bin/pip ]]; then
        python3 -c "import ensurepip" 2>/dev/null || install_packages python3-venv
        python3 -m venv --clear "$venv"
    fi
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# Installs what SOURCE's lock file lists into FOLDER/node_modules, unless that is up to date.
# Usage: node_packages FOLDER SOURCE
node_packages() {
    need node:nodejs npm:npm
    if [[ -d $1/node_modules ]] && cmp -s "$2/package-lock.json" "$1/package-lock.json"; then return; fi
    mkdir -p "$1"
    cp "$2/package.json" "$2/package-lock.json" "$1"
    npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund --loglevel=error
}

# The browser tests' packages, and the tools that check JavaScript. They go beside the tests, since
# a module's imports are sought nowhere else.
web_packages() {
    need node:nodejs npm:npm
    if ! node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; then
        echo "the browser tests need Node.js 20.19 or later, and this is $(node --version)" >&2
        exit 1
    fi
    npm ci --prefix tests/web --ignore-scripts --no-audit --no-fund --loglevel=error
}

# The headers that the C library and its tests include.
c_headers() {
    if [[ ! -e /usr/include/psa/crypto.h || ! -e /usr/include/newlib/string.h ]]; then
        install_packages libmbedtls-dev libnewlib-dev
    fi
}

# A shell that is not a login shell may not have rustup's folder in its path.
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
