// Package conformance is the definition of a tier: one suite, run against
// every tier. A case never asks which tier it is on, only what that declares
// it can do, and a tier must refuse what it does not declare.
//
// To add a tier, add it to the list in tiers_test.go. For the long loops:
//
//	go test ./test/conformance -soak
package conformance
