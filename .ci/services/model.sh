# llama.cpp with a 135M-parameter chat model. It speaks OpenAI's protocol under /v1, and Anthropic's.

llama=$CACHE/llama
weights=$CACHE/smollm2-135m.gguf
[ -x "$llama/bin/llama-server" ] || micromamba create -q -y -p "$llama" -c conda-forge 'llama.cpp=*=cpu*'

if ! [ -s "$weights" ]; then
  python3 -m venv "$SCRATCH/convert"
  "$SCRATCH/convert/bin/pip" install -q gguf huggingface-hub ml-dtypes safetensors
  "$SCRATCH/convert/bin/python" .ci/services/model/convert.py "$weights.partial"
  mv "$weights.partial" "$weights"
fi

model_port=$(free_port)
"$llama/bin/llama-server" --model "$weights" --host 127.0.0.1 --port "$model_port" --offline \
  --ctx-size 2048 --parallel 1 --threads 1 --jinja --chat-template-file .ci/services/model/chat.jinja \
  >"$SCRATCH/model.log" 2>&1 &
model_pid=$!
on_exit 'kill "$model_pid"'

export SHAREDGRAPH_TEST_MODEL=http://127.0.0.1:$model_port
curl -fs -o /dev/null --retry 60 --retry-delay 1 --retry-all-errors "$SHAREDGRAPH_TEST_MODEL/health" ||
  { cat "$SCRATCH/model.log" >&2; false; }
