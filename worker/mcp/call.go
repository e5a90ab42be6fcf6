package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"time"
	"unicode"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolhost/toolhost/internal/jsonobject"
	"github.com/toolhost/toolhost/manifests"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/worker/client"
	"github.com/toolhost/toolhost/worker/mcp/internal/strict"
)

// Our keys in the _meta of a request and of a result.
const (
	minTierKey = "toolhost/min-tier"
	callKey    = "toolhost/call"
)

// callMeta is what the headers of a NATS reply say.
type callMeta struct {
	ID        string         `json:"id,omitempty"`
	Tier      manifests.Tier `json:"tier,omitempty"`
	Fuel      uint64         `json:"fuel,omitempty"`
	Emulated  bool           `json:"emulated,omitempty"`
	Error     tiers.Code     `json:"error,omitempty"`
	Retryable bool           `json:"retryable,omitempty"`
}

func (v *view) call(ctx context.Context, req *sdk.CallToolRequest) (sdk.Result, error) {
	d, err := v.lookUp(ctx, req.Params.Name)
	if err != nil {
		return failed(client.Result{}, tiers.AsError(err))
	}
	call, refusal := v.readCall(req.Params, d)
	if refusal != nil {
		v.backend.refuse(v.caller, call.Tool, refusal)
		return failed(client.Result{}, refusal)
	}
	if r := v.startRelay(ctx, req); r != nil {
		defer r.finish()
		call.Watch = r.add
	}
	result, err := v.backend.call(ctx, v.caller, call, time.Duration(d.source.TimeoutMillis)*time.Millisecond)
	if err != nil {
		return failed(result, tiers.AsError(err))
	}

	output := bytes.TrimSpace(result.Output)
	var files []sdk.Content
	if d.source.FilesOut {
		output, files = detachFiles(output, result.ID, req.ProtocolVersion())
	}
	if d.output.Wrapped || !jsonobject.Is(output) {
		output = jsonobject.Set([]byte("{}"), strict.ResultProperty, output)
	}
	return &sdk.CallToolResult{
		Content:           append([]sdk.Content{&sdk.TextContent{Text: string(output)}}, files...),
		StructuredContent: json.RawMessage(output),
		Meta:              sdk.Meta{callKey: &callMeta{ID: result.ID, Tier: result.Tier, Fuel: result.Fuel, Emulated: result.Emulated}},
	}, nil
}

// readCall takes from a request nothing that could widen a grant: a tier can only be raised, and the caller is not the client's to name.
func (v *view) readCall(params *sdk.CallToolParamsRaw, d *definition) (client.Request, *tiers.Error) {
	call := client.Request{Tool: params.Name, Input: params.Arguments, MinTier: v.config.MinTier}
	if string(call.Input) == "null" {
		call.Input = nil
	}
	if d.input.Wrapped {
		if call.Input = jsonobject.Get(call.Input, strict.InputProperty); call.Input == nil {
			return call, tiers.Errorf(tiers.InvalidInput, "the input to %q is refused: it lacks the argument %q", call.Tool, strict.InputProperty)
		}
	}
	for key, value := range params.Meta {
		text, _ := value.(string)
		switch {
		case key == "traceparent" && len(text) <= 256 && !strings.ContainsFunc(text, unicode.IsControl):
			call.TraceParent = text
		case key == minTierKey:
			tier, err := manifests.ParseTier(text)
			if err != nil {
				return call, tiers.Errorf(tiers.InvalidInput, "_meta: %s: %v", minTierKey, err)
			}
			call.MinTier = max(call.MinTier, tier)
		case strings.HasPrefix(strings.ToLower(key), "toolhost"): // a misspelt minimum must not pass for none
			return call, tiers.Errorf(tiers.InvalidInput, "_meta: unknown key %.60q; toolhost reads only %s", key, minTierKey)
		}
	}
	return call, nil
}

// failed makes a failure a result, so that the model sees it. Only an unknown name is the protocol's to report.
func failed(result client.Result, failure *tiers.Error) (sdk.Result, error) {
	if failure.Code == tiers.UnknownTool {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: failure.Message}
	}
	text := failure.Error()
	if failure.Retryable {
		text += "\nThe same call is safe to send again, and may then succeed."
	}
	return &sdk.CallToolResult{
		IsError: true,
		Content: []sdk.Content{&sdk.TextContent{Text: text}},
		Meta:    sdk.Meta{callKey: &callMeta{result.ID, result.Tier, result.Fuel, result.Emulated, failure.Code, failure.Retryable}},
	}, nil
}
