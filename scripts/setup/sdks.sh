#!/usr/bin/env bash
# Installs Dapr's Python and JavaScript SDKs, at the versions that tests/sdk pins.
set -euo pipefail
source scripts/setup/common

pip_install tests/sdk/python/requirements.txt "$TOOLS/sdks/python"
npm_install tests/sdk/js "$TOOLS/sdks/js"
