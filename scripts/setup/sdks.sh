#!/usr/bin/env bash
# Installs Dapr's Python and JavaScript SDKs, at the versions that tests/sdk pins.
set -euo pipefail
source scripts/setup/common

python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
command -v npm >/dev/null || apt_install nodejs npm

# A copy of the pins, made last, marks an installation as whole and current.
python="$TOOLS/sdks/python"
if ! cmp --silent tests/sdk/python/requirements.txt "$python/installed"; then
    python3 -m venv --clear "$python"
    "$python/bin/pip" install --quiet --disable-pip-version-check --requirement tests/sdk/python/requirements.txt
    cp tests/sdk/python/requirements.txt "$python/installed"
fi

js="$TOOLS/sdks/js"
if ! cmp --silent tests/sdk/js/package-lock.json "$js/installed"; then
    mkdir -p "$js"
    cp tests/sdk/js/package{,-lock}.json "$js"
    npm ci --prefix "$js" --ignore-scripts --no-audit --no-fund --loglevel error
    cp tests/sdk/js/package-lock.json "$js/installed"
fi
