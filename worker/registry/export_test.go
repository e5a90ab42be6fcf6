package registry

import "time"

// The tests know how many workers there are, and ask until all have answered.
func init() { gatherFor, checkEvery = 30*time.Millisecond, 500*time.Millisecond }
