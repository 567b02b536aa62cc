#!/usr/bin/env bash
set -euo pipefail
source scripts/setup/common

apt_install nats-server
