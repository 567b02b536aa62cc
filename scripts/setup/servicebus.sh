#!/usr/bin/env bash
set -euo pipefail
source scripts/setup/common

# Makes the certificates of the Entra ID tests.
apt_install openssl
