package host

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/tiers"
)

// checkOutput returns what a tool wrote as one JSON value that fits its schema.
func (h *Host) checkOutput(ctx context.Context, deadline time.Time, t *tool, output []byte) ([]byte, error) {
	if t.Run.TextOutput {
		var err error
		if output, err = wrapText(output); err != nil {
			return nil, err
		}
	}
	err := t.output.CheckUntil(ctx, deadline, output, h.config.MaxDepth)
	switch {
	case err == nil:
		return output, nil
	case wasStopped(err):
		return nil, err
	case len(bytes.TrimSpace(output)) == 0:
		return nil, tiers.Errorf(tiers.InvalidOutput,
			"tool %q wrote nothing; it must write one JSON value to stdout, or set run.output to text", t.Name)
	case codeFor(err, tiers.InvalidOutput) == tiers.InvalidOutput && !json.Valid(output):
		return nil, tiers.Errorf(tiers.InvalidOutput,
			"the output of %q is refused: %v; it must write one JSON value to stdout, or set run.output to text", t.Name, err)
	default:
		return nil, tiers.Errorf(codeFor(err, tiers.InvalidOutput), "the output of %q is refused: %v", t.Name, err)
	}
}

// wrapText returns {"text": ...}, or {"base64": ...} for bytes that a JSON string cannot hold.
func wrapText(output []byte) ([]byte, error) {
	var value any = map[string][]byte{"base64": output}
	if utf8.Valid(output) {
		value = map[string]string{"text": string(output)}
	}
	var wrapped bytes.Buffer
	encoder := json.NewEncoder(&wrapped)
	encoder.SetEscapeHTML(false) // it would make markup up to six times larger
	err := encoder.Encode(value)
	return bytes.TrimSuffix(wrapped.Bytes(), []byte("\n")), err
}

// runError names the host's ceiling when that, and not the manifest's limit, ended the call.
func (h *Host) runError(t *tool, err error) error {
	if errors.Is(err, tiers.OutputLimit) && t.Limits.Output < t.source.Limits.Output {
		return tiers.Errorf(tiers.OutputLimit,
			"tool %q wrote more than this host's ceiling of %s of output; ask for less", t.Name, units.Size(t.Limits.Output))
	}
	return err
}
