# shellcheck shell=bash
# What the checks share. Source it from the repository's root.
source tests/packages.sh
source cross/targets.sh

work=$(mktemp -d)
broker_pid=
trap 'finish $?' EXIT

finish() {
    if [[ $broker_pid ]]; then stop_broker KILL; fi
    if (($1)); then tail -n 20 "$work"/*.log >&2 || true; fi
    rm -rf "$work"
}

fail() {
    echo "$0: $*" >&2
    exit 1
}

# Usage: expect WHAT ACTUAL EXPECTED
expect() {
    [[ $2 == "$3" ]] || fail "$1 is '${2:0:200}', and should be '${3:0:200}'"
}

# Usage: await WHAT COMMAND...
await() {
    local what=$1 deadline=$((SECONDS + 120))
    shift
    until "$@"; do
        kill -0 "$broker_pid" 2>/dev/null || fail "the broker ended before $what"
        ((SECONDS < deadline)) || fail "gave up waiting for $what"
        sleep 0.05
    done
}

# Runs a `motemq serve` on free ports of loopback, and fills `url` for each of `schemes`.
# Usage: start_broker COMMAND...
declare -A url
schemes=(tcp udp tls quic)
start_broker() {
    local scheme listen=()
    for scheme in "${schemes[@]}"; do listen+=(--listen "$scheme://127.0.0.1:0"); done
    : >"$work/banner.log"
    "$@" --http 127.0.0.1:0 "${listen[@]}" >"$work/banner.log" 2>>"$work/broker.log" &
    broker_pid=$!
    await "its banner" grep -q "^  access " "$work/banner.log"
    for scheme in "${schemes[@]}" http; do
        url[$scheme]=$(grep -o -m 1 "$scheme://[0-9.:]*" "$work/banner.log")
    done
    url[ws]=${url[tcp]/tcp/ws}
}

# Usage: stop_broker SIGNAL
stop_broker() {
    local status=0
    kill "-$1" "$broker_pid" 2>/dev/null || true
    wait "$broker_pid" 2>/dev/null || status=$?
    broker_pid=
    [[ $1 == KILL ]] || expect "the broker's exit code" "$status" 0
}

# Checks that a message goes through a group.
# Usage: echo_through URL MOTEMQ..., with any flags for the client in `flags`
flags=()
echo_through() {
    local to=$1
    shift
    timeout 60 "$@" sub "$to" echo --group g --count 0 "${flags[@]}" 2>>"$work/client.log"
    timeout 60 "$@" pub "$to" echo "over $to" "${flags[@]}"
    expect "the message" \
        "$(timeout 60 "$@" sub "$to" echo --group g --count 1 "${flags[@]}" 2>>"$work/client.log")" "over $to"
}
