toolhost: 1
name: diff
version: 1.0.0
description: >-
  Compare two texts line by line. Returns a unified diff, as git and patch read it, and the number of
  lines added and removed.
run:
  wasm: diff.wasm
limits:
  memory: 128MiB
  timeout: 30s
