# Chromium, for the tests of `sharedgraph view`.

if ! command -v chromium >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium fonts-dejavu-core
fi

SHAREDGRAPH_TEST_CHROMIUM=$(command -v chromium)
export SHAREDGRAPH_TEST_CHROMIUM
