#!/usr/bin/env bash
# Installs what stands in for Azure, and Microsoft's Python SDKs to prove it. Arguments choose among the parts.
set -euo pipefail
source scripts/setup/common

pins=tests/azure-stand-in

[ $# -gt 0 ] || set -- stand-in azurite python
for part; do
    case $part in
    stand-in) npm_install $pins "$TOOLS/azure/stand-in" ;;
    azurite) npm_install $pins/azurite "$TOOLS/azure/azurite" ;;
    python) pip_install $pins/proof/requirements.txt "$TOOLS/azure/python" ;;
    *) echo "error: there is no part $part; the parts are stand-in, azurite and python" >&2 && exit 2 ;;
    esac
done
