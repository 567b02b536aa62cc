#!/usr/bin/env bash
# Installs Chromium and Playwright, which drive the web console, and promtool, which tests the alert rules.
set -euo pipefail
source scripts/setup/common

command -v chromium >/dev/null || apt_install chromium
command -v promtool >/dev/null || apt_install prometheus
npm_install tests/console "$TOOLS/console"
