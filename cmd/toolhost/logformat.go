package main

import (
	"errors"
	"io"
	"log/slog"
)

// A logFormat is "text" or "json". Empty means text.
type logFormat string

func (*logFormat) Type() string     { return "format" }
func (f *logFormat) String() string { return string(*f) }

func (f *logFormat) Set(text string) error {
	if text != "text" && text != "json" {
		return errors.New("use text or json")
	}
	*f = logFormat(text)
	return nil
}

func (f logFormat) handler(w io.Writer, level slog.Level) slog.Handler {
	options := &slog.HandlerOptions{Level: level}
	if f == "json" {
		return slog.NewJSONHandler(w, options)
	}
	return slog.NewTextHandler(w, options)
}

// problems returns where to print what is wrong, so that it stays in the log's format.
func (f logFormat) problems(w io.Writer) io.Writer {
	if f == "json" {
		return slog.NewLogLogger(f.handler(w, slog.LevelError), slog.LevelError).Writer()
	}
	return w
}
