version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, gocritic, misspell, nolintlint, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
    rules:
      # cgo generates 0 == 0, and the report lands on any one of its calls.
      - {path: tiers/wasm/internal/wasmtime/, linters: [gocritic], text: dupSubExpr}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
