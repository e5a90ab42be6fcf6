package derive

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"time"
)

// These types are both compiled and read as source, so that encoding/json can judge their schemas.

type Left struct {
	Shadowed  string
	Ambiguous string
	Tie       string `json:"Tagged"`
}

type Right struct {
	Ambiguous int
	Tagged    int
	Deep      bool
}

type unexported struct{ Promoted int }

type Embedding struct {
	First int `json:"first"`
	Left
	*Right
	unexported
	Shadowed bool
	Skipped  chan int `json:"-"`
	Dash     int      `json:"-,"` //nolint:staticcheck // the key is "-"
}

type pointerText struct{ N int }

func (*pointerText) MarshalText() ([]byte, error) { return []byte("text"), nil }

type Forms struct {
	Bytes    []byte
	Pair     [2]uint8
	At       time.Time
	Address  netip.Addr
	Number   json.Number
	Raw      json.RawMessage
	Big      *big.Int
	Quoted   int64 `json:",string"`
	Flag     *bool `json:",string"`
	ByNumber map[int]string
	ByText   map[netip.Addr]float32
	Text     pointerText
	InMap    map[string]pointerText
	Any      any
}

type Tree struct {
	Next     *Tree
	Children []Tree `json:",omitempty"`
}

type Page[T any] struct{ Items []T }

type Forest struct {
	Trees Page[Tree]
	Best  *Tree `json:",omitempty" description:"The best."`
}
