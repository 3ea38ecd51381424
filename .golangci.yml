version: "2"
run:
  timeout: 15m
  build-tags: [release, operator, slow, compatibility]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    staticcheck:
      # in.Ref.String() says more than in.String().
      checks: [all, -QF1008]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # safetytest imports safety, so safety's own tests cannot be in the package that they test.
      - {path: ^safety/.*_test\.go$, text: dot-imports}
formatters:
  enable: [gofumpt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
