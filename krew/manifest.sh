#!/bin/sh
# Prints krew's manifest for the archives that goreleaser left in a directory.
# Usage: manifest.sh DIRECTORY
set -eu

source=$(dirname "$0")/clickhouse.yaml.in
checksums=$1/checksums.txt
homepage=$(sed -n 's/^  homepage: //p' "$source")
IFS=_ read -r _ version _ <"$checksums"

sed "s/@VERSION@/$version/" "$source"
while read -r sha256 archive; do
	platform=${archive#*_"$version"_}
	platform=${platform%%.*}
	bin=kubectl-clickhouse
	[ "${platform%_*}" != windows ] || bin=$bin.exe
	cat <<EOM
    - selector:
        matchLabels: {os: ${platform%_*}, arch: ${platform#*_}}
      uri: $homepage/releases/download/$version/$archive
      sha256: "$sha256"
      bin: $bin
EOM
done <"$checksums"
