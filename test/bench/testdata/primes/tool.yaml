name: primes
run: {wasm: primes.wasm}
