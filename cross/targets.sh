# shellcheck shell=bash
# The Linux targets, and what each is called elsewhere.

targets=(
    aarch64-unknown-linux-musl
    armv7-unknown-linux-musleabihf
    arm-unknown-linux-musleabihf
    x86_64-unknown-linux-musl
)

# Sets `label` for file names, `platform` for images, and `emulator`, or ends the script.
# Usage: choose_target TARGET
# shellcheck disable=SC2034 # the callers read them
choose_target() {
    case $1 in
    # With the pages of a Pi 5. Without -R, QEMU can hand out the lowest addresses, and then fails
    # the allocator's next hint, which Linux would ignore.
    aarch64-unknown-linux-musl) label=arm64 platform=linux/arm64 emulator=(qemu-aarch64 -cpu cortex-a53 -p 16384 -R 64G) ;;
    armv7-unknown-linux-musleabihf) label=armhf platform=linux/arm/v7 emulator=(qemu-arm -cpu cortex-a7) ;;
    # A Pi Zero's processor, which stops at any ARMv7 instruction.
    arm-unknown-linux-musleabihf) label=armhf-armv6 platform=linux/arm/v6 emulator=(qemu-arm -cpu arm1176) ;;
    x86_64-unknown-linux-musl) label=amd64 platform=linux/amd64 emulator=() ;;
    *)
        printf '%s\n' "give one of these targets:" "${targets[@]/#/  }" >&2
        exit 2
        ;;
    esac
}

# Prints MoteMQ's version.
version() {
    cargo pkgid --package motemq | sed 's/.*[#@]//'
}
