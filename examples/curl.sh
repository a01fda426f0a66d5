#!/usr/bin/env bash
# Tracks the people in some images with curl alone, and prints a line of JSON for each.
# Usage: examples/curl.sh http://localhost:8080 frames/*.jpg
set -euo pipefail

session=$1/v1/sessions/curl-example
shift
ask() { curl --silent --show-error --fail-with-body "$@"; }

ask -X PUT "$session" -d '{"classes": ["person"]}' >&2
trap 'ask -X DELETE "$session"' EXIT

# A numbered frame is safe to send again, so curl may retry it.
number=0
for image; do
    ask --retry 3 --data-binary "@$image" "$session/frames?frame=$((number++))"
done
