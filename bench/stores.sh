#!/usr/bin/env bash
# Times each store with build/store-time. Files go under $TMPDIR, which should be the disk to use.
set -euo pipefail

timer=${BUILD:-build}/store-time
port=${PORT:-6399}
folder=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$folder"' EXIT

echo "memory" && "$timer" memory
echo "a folder" && "$timer" "$folder/sqlite"
for settings in "--appendonly no" "--appendonly yes --appendfsync "{everysec,always}; do
    data=$(mktemp -d -p "$folder")
    # shellcheck disable=SC2086 # the settings are several words
    "${REDIS_SERVER:-redis-server}" --bind 127.0.0.1 --port "$port" --dir "$data" --save "" \
        $settings >"$data/log" &
    until grep -q "Ready to accept" "$data/log"; do
        kill -0 $!
        sleep 0.1
    done
    echo "Redis with $settings" && "$timer" "redis://127.0.0.1:$port"
    kill $!
    wait $! 2>/dev/null || true
    rm -rf "$data"
done
