#!/usr/bin/env bash
set -euo pipefail
source scripts/setup/common

# What judges the generated manifests: Kubernetes' API server and the Bicep compiler.
conda_install "$TOOLS/deployments" 'kubernetes-server=1.34' 'kubernetes-client=1.34' etcd bicep
