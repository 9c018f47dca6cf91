# shellcheck shell=bash
# Installs what cross builds need. Source it from the repository's root.
source tests/packages.sh

# Tools that are not the system's go here.
tools=$(realpath --canonicalize-missing "${CROSS_TOOLS:-target/cross-tools}")

# Makes cargo able to build for TARGET, given the arguments that this leaves in `build_std`.
# Usage: with_target TARGET
# shellcheck disable=SC2034 # the callers read build_std
with_target() {
    local target=$1 version
    build_std=()
    if [[ -d $(rustc --print target-libdir --target "$target") ]]; then return; fi

    version=$(rustc --version | cut -d' ' -f2)
    local sources=$tools/rust-src-$version
    local library=$sources/lib/rustlib/src/rust/library
    if [[ ! -d $library ]]; then
        if RUSTUP_MAX_RETRIES=0 rustup target add "$target"; then return; fi
        echo "rustup cannot add $target, so its standard library is built from source" >&2
        if ! micromamba create --quiet --yes --prefix "$sources" --override-channels \
            --channel conda-forge --no-deps "rust-src=$version" >&2; then
            echo "cannot get that source either; make rustup work, or install micromamba" >&2
            exit 1
        fi
    fi
    # Both are unstable, which is why this is only the fallback.
    export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$library
    case $target in
    *-none-*) build_std=(-Zbuild-std=core) ;;
    *) build_std=("-Zbuild-std=std,panic_abort"
        --config "target.$target.rustflags=['-Clink-self-contained=no']") ;;
    esac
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
