version: 2
project_name: kubectl-clickhouse

builds:
  - main: ./cmd/kubectl-clickhouse
    env: [CGO_ENABLED=0]
    # krew/install.sh narrows these two lines to one platform.
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    tags: [kustomize_disable_go_plugin_support] # the Makefile says why
    ldflags: ["-s -w -X {{ .ModulePath }}/plugin.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  # krew/manifest.sh reads the version and the platform from this name.
  - name_template: "{{ .ProjectName }}_v{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [LICENSE]

checksum:
  name_template: checksums.txt

changelog:
  disable: true # CHANGELOG.md is written for users

release:
  github:
    owner: kubectl-clickhouse
    name: kubectl-clickhouse
  prerelease: auto
