#!/usr/bin/env bash
# Three NATS servers and three MoteMQ nodes on loopback, until Ctrl-C. Their data is then removed.
# It needs nats-server on PATH, and motemq there or named by the first argument.
set -euo pipefail
motemq=${1:-motemq}
host=${CLUSTER_HOST:-127.0.0.1}
folder=$(mktemp -d)
PATH=$PATH:/usr/sbin

nodes=() servers=()
stop() {
    # The nodes stop first, so that they can return their unacked messages to NATS.
    if kill "${nodes[@]}" 2>/dev/null; then wait "${nodes[@]}" || true; fi
    kill "${servers[@]}" 2>/dev/null || true
    wait
    rm -rf "$folder"
}
trap stop EXIT
trap 'exit 0' INT TERM

for n in 1 2 3; do
    nats-server --name "nats$n" --addr "$host" --port "422$n" --log "$folder/nats$n.log" \
        --jetstream --store_dir "$folder/nats$n" --cluster_name motemq --cluster "nats://$host:622$n" \
        --routes "nats://$host:6221,nats://$host:6222,nats://$host:6223" &
    servers+=($!)
done
until [[ $(cat "$folder"/nats?.log 2>/dev/null | grep -c "Server is ready") == 3 ]]; do
    kill -0 "${servers[@]}"
    sleep 0.1
done

for n in 1 2 3; do
    MOTEMQ_CLUSTER_NODE=node$n MOTEMQ_CLUSTER_QUOTA=256MiB "$motemq" serve \
        --data-dir "$folder/node$n" --http "$host:861$n" --listen "tcp://$host:1861$n" \
        --cluster "nats://$host:4221,nats://$host:4222,nats://$host:4223" &
    nodes+=($!)
done
echo "Once they have started, try: motemq sub tcp://$host:18611,tcp://$host:18612 jobs --group workers"
echo "                        and: motemq pub tcp://$host:18613 jobs hello"
wait
