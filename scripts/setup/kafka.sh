#!/bin/bash
# Installs Apache Kafka from Maven under target/tools/kafka, and what librdkafka needs to compile.
set -euo pipefail
# shellcheck source=scripts/setup/common
source scripts/setup/common

version=4.4.0
home="$TOOLS/kafka"

apt_install g++ make pkg-config libssl-dev openssl zlib1g-dev
command -v java >/dev/null || apt_install default-jre-headless
[ ! -e "$home/libs/kafka_2.13-$version.jar" ] || exit 0
command -v mvn >/dev/null || apt_install maven

rm -rf "$home"
mkdir -p "$home"
dependency() {
    echo "<dependency><groupId>$1</groupId><artifactId>$2</artifactId><version>$3</version></dependency>"
}
cat >"$home/pom.xml" <<EOF
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>pillion</groupId>
  <artifactId>kafka-for-tests</artifactId>
  <version>1</version>
  <dependencies>
    $(dependency org.apache.kafka kafka_2.13 $version)
    $(dependency org.slf4j slf4j-simple 1.7.36)
  </dependencies>
</project>
EOF
mvn --batch-mode --quiet --file "$home/pom.xml" dependency:copy-dependencies -DoutputDirectory="$home/download"
mv "$home/download" "$home/libs"
