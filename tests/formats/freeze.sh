#!/bin/sh
# freeze.sh FOLDER: keeps what this build stores, for tests/e2e/test_formats.py to open ever after.
# Run it as root, once for each release that changes a format, and never change what it made.
# Then run freeze_znodes.py on the same folder.
set -eu
[ -n "${FROZEN:-}" ] || { mkdir "$1"; FROZEN=$1 exec unshare --mount --uts "$0"; }
mount --bind "$FROZEN" /mnt
cd /mnt
hostname head
export USER=trainer COPYHOLD_CONNECT=/mnt/state/connect

printf '[server]\nmax_ttl = 3h\n[limits]\nhistory = 100\n[hdfs]\nauthority = prod\n' >server.conf
copyhold-server --state state --config server.conf &
server=$!
until [ -e state/connect ]; do sleep 0.05; done

mkdir source
copyhold user add alice --write /mnt/alice --read /mnt/run --output alice.connect
for version in 1 2; do
    echo "weights $version" >source/model:final
    copyhold publish run source/model:final --version $version --sha256
done
copyhold put source/model:final plain
copyhold write dirty -- sh -c 'echo half >dirty; exit 1' || true
copyhold once --job train --rank 0 --world 1 prepare -- true
copyhold acquire /mnt/detached --ttl 3h >token
copyhold backup backup.db
setsid copyhold exec --job train --rank 0 --world 1 --ttl 3h --log-dir source -- \
    copyhold pin run --version 1 --ttl 3h -- sh -c 'touch pinned; exec sleep 600' &
job=$!
until [ -e pinned ]; do sleep 0.05; done

# Killed, so that a part of the ledger is still in SQLite's log.
kill -9 $server $job
rm -r pinned state/lock state/socket source
