name: probe
version: 1.0.0
description: "Does as it is told.\e[2J"
run:
  wasm: probe.wasm
limits: {memory: 256MiB, timeout: 1m, fuel: 1e11}
