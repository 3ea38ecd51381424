#!/bin/sh
# Builds a snapshot release for this platform, and installs it with krew. Run it as `make krew-install`.
set -eu
export KREW_ROOT="${KREW_ROOT:-$HOME/.krew}" KREW_NO_UPGRADE_CHECK=1

# The other five platforms would take minutes each, and goreleaser has no flag to leave them out.
sed -e "s/goos: \[.*/goos: [$(go env GOHOSTOS)]/" -e "s/goarch: \[.*/goarch: [$(go env GOHOSTARCH)]/" .goreleaser.yaml |
	goreleaser release --snapshot --clean --config -
krew/manifest.sh dist >dist/clickhouse.yaml

# krew skips a plugin that is installed already, and will not uninstall one without fetching its index.
rm -rf "$KREW_ROOT/receipts/clickhouse.yaml" "$KREW_ROOT/store/clickhouse" "$KREW_ROOT/bin/kubectl-clickhouse"
krew install --manifest dist/clickhouse.yaml --archive dist/kubectl-clickhouse_*.tar.gz
