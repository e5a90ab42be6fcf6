// Package agent is the inside of a sandbox: it starts one tool, gives it one
// call and reports how that ended.
//
// Nothing rests on it. It makes errors exact and prompt, and the host enforces
// every limit again from outside.
package agent
