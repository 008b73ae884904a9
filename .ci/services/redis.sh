# Redis, as Celery's broker and result backend. Tests that stop a server start their own from this program.

if ! command -v redis-server >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends redis-server
fi

redis_port=$(free_port)
redis-server --bind 127.0.0.1 --port "$redis_port" --save '' --dir "$SCRATCH" --logfile "$SCRATCH/redis.log" &
on_exit "kill $!"
timeout 30 bash -c "until redis-cli -h 127.0.0.1 -p $redis_port ping &>/dev/null; do sleep 0.1; done"

export SHAREDGRAPH_TEST_REDIS=redis://127.0.0.1:$redis_port/0
