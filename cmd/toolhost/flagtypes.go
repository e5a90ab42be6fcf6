package main

import (
	"errors"
	"math"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/worker/client"
)

// A sizeFlag is a number of bytes, written as in a manifest.
type sizeFlag int

func (*sizeFlag) Type() string     { return "size" }
func (f *sizeFlag) String() string { return units.Size(int64(*f)) }

func (f *sizeFlag) Set(text string) error {
	size, err := units.ParseSize(text)
	if err == nil && (size < 1 || size > math.MaxInt) {
		err = errors.New("it must be at least 1 byte, and fit in memory")
	}
	*f = sizeFlag(size)
	return err
}

// A tierFlag is a tier's name, written as in a manifest.
type tierFlag manifests.Tier

func (*tierFlag) Type() string     { return "tier" }
func (f *tierFlag) String() string { return manifests.Tier(*f).String() }

func (f *tierFlag) Set(text string) error {
	tier, err := manifests.ParseTier(text)
	*f = tierFlag(tier)
	return err
}

// A prefixFlag is the start of every NATS subject.
type prefixFlag string

func (*prefixFlag) Type() string     { return "prefix" }
func (f *prefixFlag) String() string { return string(*f) }

func (f *prefixFlag) Set(text string) error {
	*f = prefixFlag(text)
	_, err := client.New(nil, client.Config{Prefix: text})
	return err
}
