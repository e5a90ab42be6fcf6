// Package primes is the benchmark's compute-heavy job, which runs both natively and as Wasm.
package primes

// Count returns how many primes are below limit, by trial division.
func Count(limit uint32) (count int) {
next:
	for n := uint32(2); n < limit; n++ {
		for d := uint32(2); d*d <= n; d++ {
			if n%d == 0 {
				continue next
			}
		}
		count++
	}
	return count
}
