package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/toolhost/toolhost/host/audit"
)

// auditFlags set up a worker's audit trail.
type auditFlags struct {
	mode, spool     string
	spoolSize, data sizeFlag
}

func (f *auditFlags) register(flags *pflag.FlagSet) {
	f.spoolSize, f.data = audit.DefaultSpoolSize, audit.DefaultMaxData
	flags.StringVar(&f.mode, "audit", "on", "record each call in JetStream, in `MODE` on, off, or strict to store its record before its reply")
	flags.StringVar(&f.spool, "audit-spool", "", "keep records in `DIR` while JetStream is away, or nowhere with off (default audit in the state folder)")
	flags.Var(&f.spoolSize, "audit-spool-size", "let the spool take `SIZE`")
	flags.Var(&f.data, "audit-data", "record only the digest of an input or a result that is larger than `SIZE`")
}

// destination is the same for two runs that reach the same servers in the same way.
func (f *natsFlags) destination() string {
	return cmp.Or(f.url, os.Getenv("NATS_URL")) + " " + cmp.Or(f.context, os.Getenv("NATS_CONTEXT"))
}

// open returns nil if the trail is off.
func (f *auditFlags) open(g *globals, worker, destination string, logger *slog.Logger) (*audit.Trail, error) {
	switch f.mode {
	case "off":
		return nil, nil
	case "on", "strict":
	default:
		return nil, usageError(fmt.Errorf("--audit %.32q is not a mode; use on, strict or off", f.mode))
	}
	config := audit.Config{Worker: worker, Strict: f.mode == "strict", MaxData: int(f.data), SpoolSize: int64(f.spoolSize), Logger: logger}
	switch f.spool {
	case "off":
	case "":
		state := g.chosenState()
		if cache, err := os.UserCacheDir(); err == nil {
			state = cmp.Or(state, filepath.Join(cache, "toolhost"))
		}
		if state == "" {
			return nil, usageError(errors.New("there is no folder for the audit spool; name one with --state or --audit-spool, or pass --audit-spool off"))
		}
		config.Spool, config.Destination = filepath.Join(state, "audit"), destination
	default:
		config.Spool = f.spool
	}
	trail, err := audit.Open(config)
	if err != nil {
		return nil, usageError(fmt.Errorf("%w; check --audit-spool and --audit-data", err))
	}
	return trail, nil
}
