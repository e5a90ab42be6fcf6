// Package examples runs the examples that need files, in real sandboxes.
package examples

import (
	"archive/zip"
	"bytes"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/toolhost/toolhost/host"
	"github.com/toolhost/toolhost/internal/install/installtest"
	"github.com/toolhost/toolhost/internal/jsonfile"
	"github.com/toolhost/toolhost/internal/jsonobject"
	"github.com/toolhost/toolhost/internal/testtools"
	"github.com/toolhost/toolhost/tiers"
	"github.com/toolhost/toolhost/tiers/gvisor"
)

// serve returns a function that calls the tool in dir with one file, and gives its result or its error as text.
func serve(t *testing.T, dir, property string) func(input, name, contents string) string {
	tier, err := gvisor.New(t.Context(), gvisor.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tier.Close() })
	h, err := host.New(host.Config{Tiers: []tiers.Tier{tier}, TrustManifests: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Close() })
	if err := h.Load(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	return func(input, name, contents string) string {
		file := jsonfile.Append(nil, tiers.File{Name: name, Data: []byte(contents)})
		result, err := h.Call(t.Context(), host.Request{Tool: h.List()[0].Name, Input: jsonobject.Set([]byte(input), property, file)})
		if err != nil {
			return err.Error()
		}
		return string(result.Output)
	}
}

func wantIn(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %s\nwant it to hold %s", got, want)
	}
}

func TestCSVStats(t *testing.T) {
	installtest.Require(t)
	call := serve(t, "../../examples/csv-stats", "data")
	const clean = "city,amount\nZürich,1234.5\n\"a, b\",-2.25\nZürich,\n"
	const columns = `{"rows": 3, "columns": [{"name": "city", "type": "text", "count": 3, "missing": 0, "distinct": 2, ` +
		`"commonest": [{"value": "Z\u00fcrich", "count": 2}, {"value": "a, b", "count": 1}]}, {"name": "amount", "type": "number", ` +
		`"count": 2, "missing": 1, "min": -2.25, "max": 1234.5, "sum": 1232.25, "mean": 616.125, "median": 616.125}]`
	as := func(e encoding.Encoding, text string) string {
		encoded, err := e.NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	for name, c := range map[string]struct{ input, csv, want string }{
		"clean":         {"{}", clean, columns + "}"},
		"Excel's UTF-8": {"{}", "\ufeffcity,amount,\r\n,,\r\nZürich,\"$1,234.50\",\r\n\r\n\"a, b\",(2.25),\r\nZürich,n/a,", columns + "}"},
		"Excel's UTF-16": {"{}", as(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
			"city\tamount\r\nZürich\t1234.5\r\na, b\t-2.25\r\nZürich\t\r\n"), columns + "}"},
		"German Excel": {"{}", as(charmap.Windows1252,
			"Umsatz;\r\n\r\ncity;amount\r\nZürich;1.234,50 €\r\na, b;-2,25 €\r\nZürich;\r\nTotal;1.232,25 €\r\n"), columns + `, "notes": [`},
		"one column":    {"{}", "amount\n1,5\n2,5\n", `"sum": 4,`},
		"ambiguous":     {"{}", "a;b\nx;1.234\n", `line 2: '1.234' under 'b' is 1.234 with a decimal point and 1234 with a decimal comma`},
		"told the mark": {`{"decimal":","}`, "a;b\nx;1.234\n", `"sum": 1234,`},
		"stray word":    {"{}", "a\n1\n2\nabout 3\n", `'about 3' on line 4 is not a number`},
		"long row":      {"{}", "a,b\n1,2\n1,2\n1,2,3\n", "line 4 has 3 fields"},
		"open quote":    {"{}", "a,b\n1,\"2\n3,4\n", "line 2 opens a quote"},
		"workbook":      {"{}", "PK\x03\x04", "save the sheet as CSV"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantIn(t, call(c.input, "data.csv", c.csv), c.want)
		})
	}
}

func TestSearchArchiveReadsAZip(t *testing.T) {
	installtest.Require(t)
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, text := range map[string]string{"docs/é.txt": "one\r\nneedle: two\r\n", "image.bin": "needle\x00"} {
		file, err := w.Create(name)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = file.Write([]byte(text))
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	call := serve(t, "../../examples/search-archive", "archive")
	wantIn(t, call(`{"pattern":"ne+dle"}`, "a.zip", archive.String()),
		`{"matches":[{"file":"docs/é.txt","line":2,"text":"needle: two"}],"truncated":false}`)
}

func TestSplitFile(t *testing.T) {
	installtest.Require(t)
	call := serve(t, testtools.Example(t, "split-file"), "file")
	wantIn(t, call(`{"lines":2,"header":true}`, "a.csv", "h\n1\n2\n3"),
		`{"parts":2,"files":[{"name":"a-001.csv","text":"h\n1\n2\n"},{"name":"a-002.csv","text":"h\n3"}]}`)
	wantIn(t, call(`{"lines":0}`, "a.csv", "h"), "invalid_input")
}
