// Tickets reads from an authenticated JSON API. It holds no token: its grant
// names one, and the host adds it to each request on the way out.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
	"github.com/toolhost/toolhost/wasm-sdk/tool/egress"
)

const api = "https://helpdesk.example/v1/tickets"

type input struct {
	Status string `json:"status" enum:"open,closed" description:"Which tickets to list."`
	Limit  int    `json:"limit,omitempty" minimum:"1" maximum:"500" description:"The most to return; 20 if left out."`
}

type ticket struct {
	ID     int64  `json:"id"`
	Title  string `json:"title"`
	Status string `json:"status"`
}

type output struct {
	Tickets []ticket `json:"tickets"`
	More    bool     `json:"more" description:"There may be more than were returned."`
}

// A page is one answer of the API. Next, if set, is where the following one is.
type page struct {
	Tickets []ticket `json:"tickets"`
	Next    string   `json:"next"`
}

func list(ctx context.Context, in input) (out output, _ error) {
	limit := cmp.Or(in.Limit, 20)
	next := api + "?" + url.Values{"status": {in.Status}}.Encode()
	for next != "" && len(out.Tickets) < limit {
		p, err := fetch(ctx, next)
		if err != nil {
			return output{}, err
		}
		out.Tickets, next = append(out.Tickets, p.Tickets...), p.Next
	}
	out.More = next != "" || len(out.Tickets) > limit
	out.Tickets = out.Tickets[:min(limit, len(out.Tickets))]
	return out, nil
}

func fetch(ctx context.Context, address string) (p page, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return p, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := egress.Client.Do(request)
	if err != nil {
		return p, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		return p, fmt.Errorf("the help desk answered %s: %s", response.Status, reason)
	}
	if err := json.NewDecoder(response.Body).Decode(&p); err != nil {
		return p, fmt.Errorf("the help desk's answer is not a page of tickets: %w", err)
	}
	if p.Next != "" {
		next, err := response.Request.URL.Parse(p.Next)
		if err != nil {
			return p, fmt.Errorf("the help desk's next page: %w", err)
		}
		p.Next = next.String()
	}
	return p, nil
}

func init() { tool.Handle(list) }

func main() {}
