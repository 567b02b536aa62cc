#!/usr/bin/env bash
set -euo pipefail
source scripts/setup/common

# Debian has RabbitMQ 3, and conda-forge has RabbitMQ 4.
apt_install rabbitmq-server
conda_install "$TOOLS/rabbitmq" 'rabbitmq-server=4.2'
