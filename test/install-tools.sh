#!/bin/sh
# Installs the programs that the tests and the linter need into one cache directory, without root.
# Usage: install-tools.sh DIRECTORY [conda|debian|chdb|launcher|prometheus|lint|release]...
set -eu

conda_packages="etcd=3.4.16 kubernetes-server=1.34.3 kubernetes-client=1.34.3"
lint_module=github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
release_packages="goreleaser=2.11.2 actionlint=1.7.12"
chdb_version=26.7.3-stable.1
launcher_source=$(dirname "$0")/chdb-launcher.c
debian_packages="clickhouse-server libzookeeper-java"
command -v java >/dev/null || debian_packages="$debian_packages default-jre-headless"

mkdir -p "$1"
cache=$(cd "$1" && pwd)
shift
[ $# -gt 0 ] || set -- conda debian chdb launcher prometheus

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

install_conda() {
	command -v micromamba >/dev/null || fail \
		"micromamba is needed to install $packages." \
		"It is one static binary. Get it from your package manager (brew install micromamba), or see" \
		"https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
	# shellcheck disable=SC2086 # one word per package
	micromamba create --yes --quiet --prefix "$cache/$part" -c conda-forge $packages
}

install_release() {
	install_conda
}

# The linter can only analyze code for the Go release that built it, or an older one.
install_lint() {
	GOBIN="$cache/lint" go install "$lint_module"
}

# The engine of ClickHouse's chdb package: a library, and no Node.js code.
install_chdb() {
	command -v npm >/dev/null || fail "npm is needed to fetch $packages. Install Node.js 26."
	mkdir -p "$cache/chdb"
	archive=$(cd "$cache/chdb" && npm pack --silent "$packages")
	tar -xzf "$cache/chdb/$archive" -C "$cache/chdb" --strip-components 1
	rm "$cache/chdb/$archive"
}

install_launcher() {
	command -v cc >/dev/null || fail "cc is needed to compile $launcher_source."
	mkdir -p "$cache/launcher"
	cc -rdynamic -o "$cache/launcher/chdb-launcher" "$launcher_source" -ldl
}

install_debian() {
	command -v apt-get >/dev/null || fail \
		"apt-get is needed to fetch $packages. Run the tests on Debian 12, or in a container of it."
	state=$cache/apt root=$cache/$part
	rm -rf "$state"
	mkdir -p "$state/lists/partial" "$state/archives/partial" "$root"
	# An empty package database makes apt fetch every dependency, whatever this machine has today.
	: >"$state/status"
	cat >"$state/apt.conf" <<-EOF
		#clear APT::Update::Post-Invoke;
		#clear APT::Update::Post-Invoke-Success;
		Dir::State "$state";
		Dir::State::status "$state/status";
		Dir::Cache "$state";
		APT::Sandbox::User "$(id -un)";
		APT::Install-Recommends "false";
	EOF
	apt-get -qq -c "$state/apt.conf" update || echo "Some apt sources failed; trying with the others." >&2
	# shellcheck disable=SC2086 # one word per package
	apt-get -qq -c "$state/apt.conf" install --download-only $packages
	# The C library has to match the system's loader.
	rm -f "$state"/archives/libc6_*.deb
	for deb in "$state"/archives/*.deb; do
		dpkg -x "$deb" "$root"
	done
	# Debian's Java finds its settings through absolute links.
	find "$root" -type l -lname '/*' | while read -r link; do
		target=$root$(readlink "$link")
		if [ -e "$target" ]; then ln -sfn "$target" "$link"; fi
	done
	rm -rf "$state"
}

# For promtool, which tests the alert rules. conda-forge's package does not have it.
install_prometheus() {
	install_debian
}

# Two checkouts may share the cache.
exec 9>"$cache/lock"
if command -v flock >/dev/null; then flock 9; fi

for part in "$@"; do
	case $part in
	conda) packages=$conda_packages ;;
	release) packages=$release_packages ;;
	lint) packages="$lint_module $(go env GOVERSION)" ;;
	prometheus) packages=prometheus ;;
	debian) packages=$debian_packages ;;
	chdb) packages=@chdb/lib-linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')-gnu@$chdb_version ;;
	launcher) packages="chdb-launcher $(cksum <"$launcher_source")" ;;
	*) fail "Unknown part $part: expected conda, debian, chdb, launcher, prometheus, lint or release." ;;
	esac
	stamp=$cache/$part/installed
	[ "$(cat "$stamp" 2>/dev/null)" != "$packages" ] || continue
	echo "Installing $packages into $cache/$part"
	rm -rf "${cache:?}/$part"
	"install_$part"
	echo "$packages" >"$stamp"
done
