# Postgres with pgvector, and PgBouncer in transaction mode in front of it. Debian's Postgres is older and
# has no pgvector: tests start servers of their own from it, which they are free to restart.

if ! [ -x /usr/sbin/pgbouncer ] || ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends postgresql pgbouncer
fi

# Neither server runs as root, and the postgres user cannot read CACHE.
pg=$SCRATCH/postgres
micromamba create -q -y -p "$pg" -c conda-forge postgresql pgvector
install -d -o postgres "$pg/run"
as_postgres() { (cd / && runuser -u postgres -- "$@"); }

pg_port=$(free_port)
as_postgres "$pg/bin/initdb" -D "$pg/run/data" -A trust -E UTF8 --no-sync >/dev/null
as_postgres "$pg/bin/pg_ctl" -D "$pg/run/data" -l "$pg/run/log" -s -w start \
  -o "-p $pg_port -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=300"
on_exit 'as_postgres "$pg/bin/pg_ctl" -D "$pg/run/data" -s -m immediate stop'
as_postgres "$pg/bin/psql" -q -h 127.0.0.1 -p "$pg_port" -c 'CREATE EXTENSION vector'

bouncer_port=$(free_port)
cat >"$pg/run/pgbouncer.ini" <<INI
[databases]
postgres = host=127.0.0.1 port=$pg_port user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $bouncer_port
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
logfile = $pg/run/pgbouncer.log
pidfile = $pg/run/pgbouncer.pid
INI
as_postgres /usr/sbin/pgbouncer -q -d "$pg/run/pgbouncer.ini"
on_exit 'kill "$(cat "$pg/run/pgbouncer.pid")"'

export SHAREDGRAPH_TEST_POSTGRES=postgresql://postgres@127.0.0.1:$pg_port/postgres
export SHAREDGRAPH_TEST_PGBOUNCER=postgresql://postgres@127.0.0.1:$bouncer_port/postgres
SHAREDGRAPH_TEST_POSTGRES_BIN=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1)
export SHAREDGRAPH_TEST_POSTGRES_BIN

# The model that the tests of semantic search download.
export SHAREDGRAPH_TEST_EMBEDDINGS=sentence-transformers/all-MiniLM-L6-v2
