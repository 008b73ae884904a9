# Node 20 or later with npm, for the tests that run real LangGraph.js.
# Each of those installs its own package.json into its own folder under SHAREDGRAPH_TEST_NODE.

has_node() { command -v npm >/dev/null && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; }

if ! has_node; then
  if command -v micromamba >/dev/null; then
    [ -x "$CACHE/nodejs/bin/node" ] || micromamba create -q -y -p "$CACHE/nodejs" -c conda-forge 'nodejs>=20'
    export PATH="$CACHE/nodejs/bin:$PATH"
  else
    apt-get update -qq && apt-get install -qq -y nodejs npm
  fi
  has_node || { echo "The tests need Node 20 or later, with npm." >&2; false; }
fi

export SHAREDGRAPH_TEST_NODE="$CACHE/node"
mkdir -p "$SHAREDGRAPH_TEST_NODE"
