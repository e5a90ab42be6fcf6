// Html-to-markdown turns a web page into text that a model reads cheaply.
package main

import (
	"context"
	"net/url"
	"strings"

	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/base"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/commonmark"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/strikethrough"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/table"
	"golang.org/x/net/html"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

type input struct {
	HTML    string `json:"html" description:"A whole page or a fragment. It need not be well-formed."`
	BaseURL string `json:"base_url,omitempty" description:"The page's address, to make relative links absolute. Nothing is fetched."`
}

type output struct {
	Markdown string `json:"markdown"`
}

// markdown is made at initialisation, so it is in the snapshot and costs a call nothing.
var markdown = converter.NewConverter(converter.WithPlugins(
	base.NewBasePlugin(),
	commonmark.NewCommonmarkPlugin(),
	strikethrough.NewStrikethroughPlugin(),
	table.NewTablePlugin(
		table.WithHeaderPromotion(true),
		table.WithNewlineBehavior(table.NewlineBehaviorPreserve),
		table.WithCellPaddingBehavior(table.CellPaddingBehaviorMinimal),
	),
))

func convert(_ context.Context, in input) (output, error) {
	if address, err := url.Parse(in.BaseURL); in.BaseURL != "" && (err != nil || address.Host == "") {
		return output{}, tool.InvalidInput("base_url must be absolute, as in https://example.com/docs/page.html")
	}
	page, err := html.Parse(strings.NewReader(strings.TrimPrefix(in.HTML, "\ufeff")))
	if err != nil {
		return output{}, tool.InvalidInput("html: %v", err)
	}
	text, err := markdown.ConvertNode(page, converter.WithDomain(in.BaseURL))
	return output{Markdown: string(text)}, err
}

func init() { tool.Handle(convert) }

func main() {}
