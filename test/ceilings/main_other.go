//go:build !linux

package main

import "log"

func main() { log.Fatal("the caps on memory need Linux") }
