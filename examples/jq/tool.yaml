toolhost: 1
name: jq
version: 1.0.0
description: >-
  Select, reshape or summarise JSON with a jq filter. Give the data as a JSON value in "input", or as
  a string in "text" (JSON or JSON Lines). Returns every value the filter produces. Integers of any
  size are exact; arithmetic on fractions is floating point. Object keys come back sorted.
run:
  wasm: jq.wasm
limits:
  memory: 256MiB
  fuel: 20_000_000_000
  timeout: 30s
