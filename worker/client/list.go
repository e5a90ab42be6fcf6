package client

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go"
)

// List returns the fleet's tools that the caller is shown, sorted by name. Every error is a [*tiers.Error].
func (c *Client) List(ctx context.Context) ([]Tool, error) {
	msg := &nats.Msg{Subject: c.prefix + ".list" + c.suffix}
	tools := []Tool{}
	for after := ""; ; {
		result, err := c.request(ctx, msg)
		if err != nil {
			return nil, err
		}
		var page struct {
			Tools []Tool `json:"tools"`
			Next  string `json:"next"`
		}
		if err := json.Unmarshal(result.Output, &page); err != nil || page.Tools == nil || page.Next != "" && page.Next <= after {
			return nil, notAWorker(msg.Subject)
		}
		if tools, after = append(tools, page.Tools...), page.Next; after == "" {
			return tools, nil
		}
		msg.Data, _ = json.Marshal(map[string]string{"after": after})
	}
}
