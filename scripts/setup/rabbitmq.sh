#!/usr/bin/env bash
set -euo pipefail
source scripts/setup/common

# Debian has RabbitMQ 3, and conda-forge has RabbitMQ 4.
apt_install rabbitmq-server

prefix="$TOOLS/rabbitmq"
[ ! -e "$prefix/installed" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "error: the RabbitMQ 4 tests need micromamba on the PATH, to install rabbitmq-server from conda-forge" >&2
    exit 1
fi
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge 'rabbitmq-server=4.2'
touch "$prefix/installed"
