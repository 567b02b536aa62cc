#!/usr/bin/env bash
# Google's Pub/Sub emulator comes only with the gcloud SDK, so it is looked for and not installed.
set -euo pipefail
shopt -s nullglob
source scripts/setup/common

jars=()
if [ -n "${PUBSUB_EMULATOR_JAR:-}" ]; then
    if [ ! -f "$PUBSUB_EMULATOR_JAR" ]; then
        echo "error: PUBSUB_EMULATOR_JAR is $PUBSUB_EMULATOR_JAR, which is no file" >&2
        exit 1
    fi
    jars=("$PUBSUB_EMULATOR_JAR")
elif gcloud=$(command -v gcloud); then
    jars=("$(dirname "$(realpath "$gcloud")")"/../platform/pubsub-emulator/lib/*.jar)
fi

if [ ${#jars[@]} = 0 ]; then
    advice="Google's Pub/Sub emulator was not found: install the gcloud SDK's pubsub-emulator component, or set PUBSUB_EMULATOR_JAR to its jar"
    if [ "${CI:-}" = true ]; then
        echo "error: $advice" >&2
        exit 1
    fi
    echo "warning: the tests of pubsub.gcp.pubsub that need a broker will be LEFT OUT. $advice" >&2
    exit 0
fi

apt_install openssl
command -v java >/dev/null || apt_install default-jre-headless
