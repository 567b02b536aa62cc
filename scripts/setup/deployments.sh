#!/usr/bin/env bash
set -euo pipefail
source scripts/setup/common

# What judges the generated manifests: Kubernetes' API server and the Bicep compiler.
prefix="$TOOLS/deployments"
[ ! -e "$prefix/installed" ] || exit 0
if ! command -v micromamba >/dev/null; then
    echo "error: the manifests' tests need micromamba on the PATH, to install kube-apiserver and bicep from conda-forge" >&2
    exit 1
fi
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
    'kubernetes-server=1.34' 'kubernetes-client=1.34' etcd bicep
touch "$prefix/installed"
