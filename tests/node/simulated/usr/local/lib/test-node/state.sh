# shellcheck shell=sh
# The deployments that the simulated bootc and ostree share, kept as the `status` of `bootc status`.

directory=/var/lib/test-node
state=$directory/status.json

# Like the real ones, every command waits for the sysroot's lock.
exec 9>"$directory/lock"
flock 9

fail() {
    echo "error: $*" >&2
    exit 1
}

# Both take jq's arguments.
holds() { jq --exit-status "$@" "$state" >/dev/null; }
change() {
    jq "$@" "$state" >"$state.new"
    mv "$state.new" "$state"
}

set_lock() {
    holds .staged || fail "No staged deployment"
    change ".staged.downloadOnly = $1"
}

forget_next_root() {
    if mountpoint --quiet /run/nextroot; then umount --lazy /run/nextroot; fi
}
