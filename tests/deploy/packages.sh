#!/usr/bin/env bash
# What a newcomer does, in two bare Debian 12 roots: the README's commands and `make install` in a
# clone of the last commit, and the package in a root that has never seen a compiler.
# It needs to be root, and debootstrap. With --quick it leaves out `make test`.
set -euo pipefail

# ---- Inside a root ----

fail() {
    echo "FAILED: $1" >&2
    exit 1
}

expect() {
    local what=$1 pattern=$2 text
    text=$(cat)
    grep --quiet --extended-regexp -- "$pattern" <<<"$text" || fail "$what: ${text:0:2000}"
    echo "ok: $what"
}

apt_install() {
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
}

# From another folder, with nothing of the checkout but a copy of the clip.
use_installed() {
    cd /srv
    visd track demo.mp4 --overlay tracked.mp4 | expect "$1 tracks a video" '"label": ?"person"'
    visd track tracked.mp4 --set size=64 | wc -l | expect "its overlay has every frame" '^40$'
}

from_a_clone() {
    cd /srv/visd
    apt_install make
    make run >/srv/run.log 2>&1 &
    until grep --quiet 'ready in' /srv/run.log; do
        kill -0 $! || fail "make run: $(tail /srv/run.log)"
        sleep 1
    done
    apt_install curl procps
    sed -n 's/^curl /curl --fail --silent --noproxy localhost /p' README.md | bash -e |
        expect "make run answers the README's requests" '"label": ?"person"'
    pkill --parent $!
    wait $!

    [[ $1 == --quick ]] || make test
    make install deb >/dev/null
    cp build/visd_*.deb examples/demo.mp4 examples/frame.jpg /srv/
    rm -rf /srv/visd
    use_installed "make install"
}

from_the_package() {
    apt_install /srv/visd_*.deb
    use_installed "the package"

    apt_install man-db qemu-user systemd
    man visd | expect "the man page" '--max-sessions'
    bash -c '. /usr/share/bash-completion/completions/visd
        COMP_WORDS=(visd tr) COMP_CWORD=1; _visd visd tr visd; echo "${COMPREPLY[@]}"' |
        expect "completion" 'track'
    systemd-analyze verify visd.service
    # These have SSE2, SSE4 and AVX, and no more.
    for cpu in Opteron_G1 Nehalem SandyBridge; do
        qemu-x86_64 -cpu $cpu /usr/bin/visd track frame.jpg --set size=160 \
            2> >(grep -v TCG >&2) | expect "$cpu finds the person" '"label": ?"person"'
    done
    apt-get -qq purge visd >/dev/null
    [[ ! -e /usr/bin/visd ]]
}

if [[ ${1:-} == from_* ]]; then
    "$@"
    exit
fi

# ---- Outside ----

# Runs a function above in a root. Its mounts and processes end with it.
enter() {
    local root=$1
    shift
    install "${BASH_SOURCE[0]}" "$root/srv/packages.sh"
    # shellcheck disable=SC2016
    env -u VENV -u CC -u CXX -u MAKEFLAGS -u MAKELEVEL PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root \
        unshare --mount --pid --fork --kill-child bash -ec '
            mount --types proc proc "$0/proc"
            mount --rbind /dev "$0/dev"
            mount --rbind /sys "$0/sys"
            chroot "$0" /srv/packages.sh "$@"' "$root" "$@"
}

cd "$(dirname "$0")/../.."
work=$(mktemp --directory --tmpdir=/var/tmp)
trap 'rm -rf --one-file-system "$work"' EXIT

debootstrap --variant=minbase bookworm "$work/clone" >/dev/null
# The roots reach the network as this machine does.
cp --dereference /etc/hosts "$work/clone/etc/"
cp --recursive --parents /usr/local/share/ca-certificates "$work/clone"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$work/clone/usr/sbin/policy-rc.d"
cp --archive "$work/clone" "$work/package"

git clone --quiet "file://$PWD" "$work/clone/srv/visd"
enter "$work/clone" from_a_clone "${1:-}"
cp "$work"/clone/srv/{visd_*.deb,demo.mp4,frame.jpg} "$work/package/srv/"
enter "$work/package" from_the_package
