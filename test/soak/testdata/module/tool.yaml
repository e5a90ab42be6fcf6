name: module
run: {wasm: module.wasm}
limits: {fuel: 300000000, memory: 32MiB, output: 1MiB, timeout: 20s}
