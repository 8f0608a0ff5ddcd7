#!/bin/sh
# Rolls the host back, once, unless the agent removes ./armed in time.
#
# ./armed holds: <format version> <seconds> <digest armed for> <digest to return to>
# It needs only a shell, sleep, bootc and systemd: the new image may lack anything else.
set -efu

status_file=/run/bootc-rollout-watchdog.json
root=${PWD%/var/lib/bootc-rollout}

# Under SELinux, bootc gets its rights only when systemd itself starts it.
as_unit() {
    systemd-run --quiet --collect --property=Type=oneshot --property=StandardError=journal "$@"
}

# Sets booted, previous, queued and composefs from `bootc status`. The JSON is split at its
# quotes, and the path to each value is tracked, so that order and spacing do not matter.
read_status() {
    # So early in a boot it may fail, and giving up would leave the host unguarded.
    until as_unit "--property=StandardOutput=truncate:$status_file" -- bootc status --json --format-version 1; do
        [ -s ./armed ] || exit 0
        sleep 5
    done
    json=''
    while IFS='' read -r line || [ -n "$line" ]; do json=$json$line; done <"$root$status_file"
    booted='' previous='' queued=false composefs=false path='' key='' text='' quoted=false is_value=false
    IFS='"'
    for part in $json; do
        if $quoted; then
            text=$text$part
            while [ "${part%\\\\}" != "$part" ]; do part=${part%\\\\}; done
            case $part in *\\) continue ;; esac # an escaped quote
            if ! $is_value; then
                key=$text
            elif [ "$path/$key" = //status/booted/image/imageDigest ]; then
                booted=$text
            elif [ "$path/$key" = //status/rollback/image/imageDigest ]; then
                previous=$text
            elif [ "$path" = //status/booted/composefs ]; then
                composefs=true
            fi
            quoted=false
            continue
        fi
        case $path/$key$part in //status/rollbackQueued*:*true*) queued=true ;; esac
        case $part in *[,\{]*) is_value=false ;; *) is_value=true ;; esac
        while [ "${part#*[\{\}]}" != "$part" ]; do
            rest=${part#*[\{\}]}
            case ${part%"$rest"} in
                *\{) path=$path/$key ;;
                *) path=${path%/*} ;;
            esac
            part=$rest
        done
        quoted=true text=''
    done
    unset IFS
}

# Exits unless the host is armed and has booted the image that it was armed for.
check() {
    [ -s ./armed ] || exit 0
    read -r version seconds armed_for return_to <./armed
    [ "$version" = 1 ] || exit 0
    read_status
    [ "$booted" = "$armed_for" ] || exit 0
}

check
# On composefs, rollbackQueued can be the opposite of the truth. A boot begins with none queued.
unqueued=false
if $composefs; then unqueued=$queued; fi
slept=0
while :; do
    sleep $((seconds - slept))
    slept=$seconds
    check
    # The agent writes a longer time if the pool's timeout is edited.
    [ "$slept" -lt "$seconds" ] || break
done
if [ "$previous" != "$return_to" ]; then
    echo "The update to $armed_for was not confirmed, but $return_to is no longer there to return to." >&2
    exit 1
fi
echo "The update to $armed_for was not confirmed within $seconds s; returning to $return_to."
# `bootc rollback` is a toggle.
[ "$queued" != "$unqueued" ] || as_unit --unit=bootc-rollout-watchdog-rollback.service -- bootc rollback
: >./armed
# Not through logind, which lets even root past an inhibitor only if polkit is there to agree.
systemctl start reboot.target --job-mode=replace-irreversibly --no-block
