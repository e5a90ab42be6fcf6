// Order-lookup finds one order in PostgreSQL. It is a plugin so that it can keep
// its connection. The query is fixed: a caller supplies a value, and never SQL.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	_ "github.com/lib/pq"

	"github.com/toolhost/toolhost/plugin-sdk/plugin"
)

const query = `SELECT status, total_cents, placed_at FROM orders WHERE reference = $1`

type input struct {
	Reference string `json:"reference"`
}

type output struct {
	Found bool   `json:"found"`
	Order *order `json:"order,omitempty"`
}

type order struct {
	Status     string    `json:"status"`
	TotalCents int64     `json:"total_cents"`
	PlacedAt   time.Time `json:"placed_at"`
}

func main() { plugin.Serve(open) }

func open(ctx context.Context, settings plugin.Settings) (plugin.Handler[input, output], error) {
	url, err := settings.Require("database")
	if err != nil {
		return nil, err
	}
	db, err := sql.Open("postgres", url)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // a process serves one call at a time
	statement, err := db.PrepareContext(ctx, query)
	if err != nil {
		return nil, fmt.Errorf("cannot use the database: %w", err)
	}
	return func(ctx context.Context, in input) (output, error) {
		var o order
		err := statement.QueryRowContext(ctx, in.Reference).Scan(&o.Status, &o.TotalCents, &o.PlacedAt)
		if errors.Is(err, sql.ErrNoRows) {
			return output{}, nil
		} else if err != nil {
			return output{}, fmt.Errorf("the look-up failed: %w", err)
		}
		o.PlacedAt = o.PlacedAt.UTC()
		return output{Found: true, Order: &o}, nil
	}, nil
}
