package main

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/worker"
)

// registerStores adds the flags of a worker's jobs, idempotency keys and object store.
func registerStores(flags *pflag.FlagSet, config *worker.StoreConfig) {
	*config = worker.StoreConfig{Size: worker.DefaultStoreSize, Keep: worker.DefaultKeep, Lease: worker.DefaultLease}
	flags.Var((*storeSizeFlag)(&config.Size), "store-size", "if the streams are not there yet, make room for `SIZE` of large inputs, results and files")
	flags.Var((*secondsFlag)(&config.Keep), "store-keep", "if the streams are not there yet, keep objects, jobs and idempotency keys for `TIME`")
	flags.Var((*secondsFlag)(&config.Lease), "job-lease", "take a worker for dead once it has left its job unrenewed for `TIME`")
}

type storeSizeFlag int64

func (*storeSizeFlag) Type() string     { return "size" }
func (f *storeSizeFlag) String() string { return units.Size(int64(*f)) }

func (f *storeSizeFlag) Set(text string) error {
	size, err := units.ParseSize(text)
	if err == nil && size < 1<<20 {
		err = errors.New("it must be at least 1 MiB")
	}
	*f = storeSizeFlag(size)
	return err
}

// A secondsFlag is a time of a second or more, written as in a manifest.
type secondsFlag time.Duration

func (*secondsFlag) Type() string     { return "duration" }
func (f *secondsFlag) String() string { return time.Duration(*f).String() }

func (f *secondsFlag) Set(text string) error {
	d, err := units.ParseDuration(text)
	if err == nil && d < time.Second {
		err = errors.New("it must be at least a second")
	}
	*f = secondsFlag(d)
	return err
}
