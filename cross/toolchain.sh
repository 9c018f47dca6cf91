# shellcheck shell=bash
# Installs what cross builds need. Source it from the repository's root.
source tests/packages.sh

# Tools that are not the system's go here.
tools=$(realpath --canonicalize-missing "${CROSS_TOOLS:-target/cross-tools}")

# Makes cargo able to build for a microcontroller's TARGET, given the arguments that this leaves in
# `build_std`.
# Usage: with_target TARGET
# shellcheck disable=SC2034 # the callers read build_std
with_target() {
    build_std=()
    if [[ -d $(rustc --print target-libdir --target "$1") ]]; then return; fi
    if [[ ! -d $(fetched_std_source) ]] && RUSTUP_MAX_RETRIES=0 rustup target add "$1"; then return; fi
    with_std_source
    build_std=(-Zbuild-std=core)
}

# Lets cargo build the standard library from source, with the unstable flag -Zbuild-std.
with_std_source() {
    export RUSTC_BOOTSTRAP=1
    if [[ -d $(rustc --print sysroot)/$std_source_path ]]; then return; fi
    local library
    library=$(fetched_std_source)
    if [[ ! -d $library ]]; then
        if RUSTUP_MAX_RETRIES=0 rustup component add rust-src; then return; fi
        if ! micromamba create --quiet --yes --prefix "${library%/"$std_source_path"}" \
            --override-channels --channel conda-forge --no-deps "rust-src=$(rust_version)" >&2; then
            echo "cannot get the standard library's source; make rustup work, or install micromamba" >&2
            exit 1
        fi
    fi
    export __CARGO_TESTS_ONLY_SRC_ROOT=$library
}

std_source_path=lib/rustlib/src/rust/library

# Where that source goes if rustup cannot add it.
fetched_std_source() {
    echo "$tools/rust-src-$(rust_version)/$std_source_path"
}

rust_version() {
    rustc --version | cut -d' ' -f2
}

# Puts `cargo zigbuild` on the path. Zig is the C compiler, linker and musl for every target.
# Zig 0.17 replaces musl's allocator with one that never gives small blocks back, and the broker
# then grows to over three times its memory budget. Run `tests/bench/overload rising-sizes` on a
# static build before you change the version.
with_zig() {
    python_packages "$tools/zig" ziglang==0.15.2 cargo-zigbuild==0.24.1
    PATH=$tools/zig/bin:$PATH
}

# Puts `cargo deb` on the path. It is built unoptimised, since it has little to do.
with_cargo_deb() {
    cargo install --quiet --locked --debug --root "$tools/cargo-deb" cargo-deb@3.8.0
    PATH=$tools/cargo-deb/bin:$PATH
}
