package lockfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/units"
	"github.com/toolhost/toolhost/manifests"
)

// A line is one fact about a tool. Signatures cover these, so a field's name,
// order and spelling never change, and a new field is left out when it is unset.
type line struct{ field, value string }

type lineList []line

func (l *lineList) add(field string, values ...string) {
	for _, value := range values {
		*l = append(*l, line{field, value})
	}
}

func (l *lineList) addIf(set bool, field string, values ...string) {
	if set {
		l.add(field, values...)
	}
}

func (l *lineList) addText(field, value string) { l.addIf(value != "", field, value) }

func (p *Pin) lines() lineList {
	l := make(lineList, 0, 48)
	l.addText("version", p.Version)
	l.addIf(p.Description != "", "description", strings.Split(p.Description, "\n")...)
	l.addText("wasm", p.Run.Wasm)
	l.addText("plugin", p.Run.Plugin)
	l.add("command", p.Run.Command...)
	l.add("code", p.Code)
	l.addText("image", p.Run.Image)
	l.addText("image_digest", p.ImageDigest)
	l.add("import", p.Imports...)
	l.addIf(p.Run.TextOutput, "run.output", "text")
	l.add("input_schema", splitJSON(p.InputSchema)...)
	l.add("output_schema", splitJSON(p.OutputSchema)...)
	l.add("deterministic", strconv.FormatBool(p.Deterministic))
	l.add("idempotent", strconv.FormatBool(p.Idempotent))
	l.add("files.in", p.Files.In...)
	l.addIf(p.Files.Out, "files.out", "true")
	l.add("trust.source", p.Trust.Source())
	l.add("trust.runs_untrusted_code", strconv.FormatBool(p.Trust.RunsUntrustedCode))
	l.add("trust.data", p.Trust.Data())
	l.add("grants.filesystem", p.Grants.Filesystem.String())
	l.add("grants.mount", p.Grants.Mounts...)
	for _, e := range p.Grants.Egress {
		rule := fmt.Sprintf("%s %s %s %d %s", strings.Join(e.Methods, ","), e.Scheme, e.Host, e.Port, strings.Join(e.Paths, " "))
		if e.Secret != "" {
			rule += " secret=" + e.Secret
		}
		l.add("grants.egress", rule)
	}
	l.add("limits.fuel", strconv.FormatUint(p.Limits.Fuel, 10))
	l.add("limits.memory", units.Size(p.Limits.Memory))
	l.add("limits.timeout", p.Limits.Timeout.String())
	l.add("limits.output", units.Size(p.Limits.Output))
	l.add("limits.cpu", strconv.FormatFloat(p.Limits.CPU, 'f', -1, 64))
	l.add("limits.processes", strconv.Itoa(p.Limits.Processes))
	l.add("limits.scratch", units.Size(p.Limits.Scratch))
	l.addIf(p.Budget.Latency != 0, "budget.latency", p.Budget.Latency.String())
	l.addIf(p.Budget.LowCost, "budget.cost", "low")
	l.addText("asks_for_tier", p.Tier.String())
	return l
}

// terms is what an approval is given to.
func (e *Entry) terms() lineList {
	l := e.Pin.lines()
	l.add("tier", e.ApprovedTier.String())
	l.add("because", e.Reasons...)
	l.addIf(!e.Expires.IsZero(), "expires", Timestamp(e.Expires))
	return l
}

func (x *Exception) terms() lineList {
	return lineList{{"exception.tier", x.Tier.String()}, {"exception.reason", x.Reason}, {"exception.expires", Timestamp(x.Expires)}}
}

// lines is the whole entry but its checksum.
func (e *Entry) lines() lineList {
	l := e.terms()
	l.add("id", string(e.ID()))
	l.addApprovals("", e.Approvals)
	if e.Exception != nil {
		l = append(l, e.Exception.terms()...)
		l.addApprovals("exception.", e.Exception.Approvals)
	}
	return l
}

func (l *lineList) addApprovals(prefix string, approvals []Approval) {
	for _, a := range approvals {
		l.add(prefix+"approved", Timestamp(a.At)+" by "+a.By)
		l.addIf(a.Key != "", prefix+"signature", a.Key+" "+a.Signature)
	}
}

// Timestamp writes a time as the lock and its reports do.
func Timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// splitJSON breaks compact JSON into lines, down to a schema's properties, so that a diff shows which one changed.
func splitJSON(text json.RawMessage) (lines []string) {
	const deepest = 2
	start, depth, indent, inString := 0, 0, 0, false
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == '{' || c == '['):
			depth++
		case !inString && (c == '}' || c == ']'):
			depth--
		}
		if !inString && depth > 0 && depth <= deepest && i+1 < len(text) && text[i+1] == '"' && (c == ',' || c == '{' && depth == deepest) {
			lines = append(lines, strings.Repeat("  ", indent)+string(text[start:i+1]))
			start, indent = i+1, depth
		}
	}
	if start < len(text) {
		lines = append(lines, strings.Repeat("  ", indent)+string(text[start:]))
	}
	return lines
}

// set reads one line. It can be lenient, as the entry must then write the very same lines.
func (e *Entry) set(l line) (err error) {
	value := l.value
	switch l.field {
	case "version":
		e.Version = value
	case "wasm":
		e.Run.Wasm = value
	case "plugin":
		e.Run.Plugin = value
	case "command":
		e.Run.Command = append(e.Run.Command, value)
	case "code":
		e.Code = value
	case "image":
		e.Run.Image = value
	case "image_digest":
		e.ImageDigest = value
	case "import":
		e.Imports = append(e.Imports, value)
	case "run.output":
		e.Run.TextOutput = true
	case "input_schema":
		e.InputSchema = append(e.InputSchema, strings.TrimLeft(value, " ")...)
	case "output_schema":
		e.OutputSchema = append(e.OutputSchema, strings.TrimLeft(value, " ")...)
	case "deterministic":
		e.Deterministic = value == "true"
	case "idempotent":
		e.Idempotent = value == "true"
	case "files.in":
		e.Files.In = append(e.Files.In, value)
	case "files.out":
		e.Files.Out = true
	case "trust.source":
		e.Trust.ThirdParty = value != "first-party"
	case "trust.runs_untrusted_code":
		e.Trust.RunsUntrustedCode = value != "false"
	case "trust.data":
		e.Trust.HighStakes = value != "ordinary"
	case "grants.filesystem":
		for e.Grants.Filesystem = manifests.Scratch; e.Grants.Filesystem > 0 && e.Grants.Filesystem.String() != value; {
			e.Grants.Filesystem--
		}
	case "grants.mount":
		e.Grants.Mounts = append(e.Grants.Mounts, value)
	case "grants.egress":
		return e.addEgress(value)
	case "limits.fuel":
		e.Limits.Fuel, err = strconv.ParseUint(value, 10, 64)
	case "limits.memory":
		e.Limits.Memory, err = units.ParseSize(value)
	case "limits.timeout":
		e.Limits.Timeout, err = time.ParseDuration(value)
	case "limits.output":
		e.Limits.Output, err = units.ParseSize(value)
	case "limits.cpu":
		e.Limits.CPU, err = strconv.ParseFloat(value, 64)
	case "limits.processes":
		e.Limits.Processes, err = strconv.Atoi(value)
	case "limits.scratch":
		e.Limits.Scratch, err = units.ParseSize(value)
	case "budget.latency":
		e.Budget.Latency, err = time.ParseDuration(value)
	case "budget.cost":
		e.Budget.LowCost = true
	case "asks_for_tier":
		e.Tier, err = manifests.ParseTier(value)
	case "tier":
		e.ApprovedTier, err = manifests.ParseTier(value)
	case "because":
		e.Reasons = append(e.Reasons, value)
	case "expires":
		e.Expires, err = time.Parse(time.RFC3339, value)
	case "approved", "signature":
		e.Approvals, err = setApproval(e.Approvals, l.field, value)
	case "exception.tier", "exception.reason", "exception.expires", "exception.approved", "exception.signature":
		if e.Exception == nil {
			e.Exception = &Exception{}
		}
		return e.Exception.set(strings.TrimPrefix(l.field, "exception."), value)
	case "description", "id", "checksum": // parseEntry's business
	default:
		return errors.New("this toolhost knows no such field, and a newer one may")
	}
	return err
}

func (e *Entry) addEgress(value string) error {
	value, secret, _ := strings.Cut(value, " secret=")
	words := strings.Fields(value)
	if len(words) < 5 {
		return errors.New("the rule is incomplete")
	}
	port, err := strconv.Atoi(words[3])
	e.Grants.Egress = append(e.Grants.Egress, manifests.Egress{
		Methods: strings.Split(words[0], ","), Scheme: words[1], Host: words[2], Port: port, Paths: slices.Clip(words[4:]), Secret: secret,
	})
	return err
}

func (x *Exception) set(field, value string) (err error) {
	switch field {
	case "tier":
		x.Tier, err = manifests.ParseTier(value)
	case "reason":
		x.Reason = value
	case "expires":
		x.Expires, err = time.Parse(time.RFC3339, value)
	default:
		x.Approvals, err = setApproval(x.Approvals, field, value)
	}
	return err
}

func setApproval(approvals []Approval, field, value string) ([]Approval, error) {
	if field == "approved" {
		when, by, _ := strings.Cut(value, " by ")
		at, err := time.Parse(time.RFC3339, when)
		return append(approvals, Approval{By: by, At: at}), err
	}
	if len(approvals) == 0 {
		return nil, errors.New("it follows no approval")
	}
	last := &approvals[len(approvals)-1]
	last.Key, last.Signature, _ = strings.Cut(value, " ")
	return approvals, nil
}
