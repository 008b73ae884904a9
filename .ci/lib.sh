# What the scripts in services/ share. To use one by hand: source .ci/lib.sh, then source it.
# Each installs into CACHE, keeps its data in SCRATCH, listens on loopback, and exports its address.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/sharedgraph-ci
SCRATCH=$(mktemp -d)
mkdir -p "$CACHE"
chmod 755 "$SCRATCH"

cleanups=('rm -rf "$SCRATCH"')
on_exit() { cleanups=("$1" "${cleanups[@]}"); }
trap 'for cleanup in "${cleanups[@]}"; do eval "$cleanup" || true; done' EXIT

free_port() {
  python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}
