// Package faults breaks a fleet under load: three NATS servers and three workers, each a
// process on loopback. TOOLHOST_FAULT_ROUNDS repeats the faults, and TOOLHOST_FAULT picks
// those whose names hold it.
package faults
