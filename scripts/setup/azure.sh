#!/usr/bin/env bash
# Installs what stands in for Azure, and Microsoft's Python SDKs to prove it. Arguments choose among the parts.
set -euo pipefail
source scripts/setup/common

pins=tests/azure-stand-in

# A copy of the pins, made last, marks an installation as whole and current.
install_js() {
    local from=$1 to="$TOOLS/azure/$2"
    command -v npm >/dev/null || apt_install nodejs npm
    cmp --silent "$from/package-lock.json" "$to/installed" && return
    mkdir -p "$to"
    cp "$from"/package{,-lock}.json "$to"
    npm ci --prefix "$to" --ignore-scripts --no-audit --no-fund --loglevel error
    cp "$from/package-lock.json" "$to/installed"
}

install_python() {
    local requirements=$pins/proof/requirements.txt to="$TOOLS/azure/python"
    cmp --silent $requirements "$to/installed" && return
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
    python3 -m venv --clear "$to"
    "$to/bin/pip" install --quiet --disable-pip-version-check --requirement $requirements
    cp $requirements "$to/installed"
}

[ $# -gt 0 ] || set -- stand-in azurite python
for part; do
    case $part in
    stand-in) install_js $pins stand-in ;;
    azurite) install_js $pins/azurite azurite ;;
    python) install_python ;;
    *) echo "error: there is no part $part; the parts are stand-in, azurite and python" >&2 && exit 2 ;;
    esac
done
