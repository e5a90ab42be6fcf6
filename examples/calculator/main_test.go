package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/toolhost/toolhost/wasm-sdk/tool"
)

func TestExact(t *testing.T) {
	for expression, want := range map[string]string{
		"0.1 + 0.2":                     "0.3",
		"1 + 2 * 3 - 4 / 8":             "6.5",
		"10 - 4 - 3":                    "3",
		"1/3 * 3":                       "1",
		"-2^2":                          "-4",
		"2^3^2":                         "512",
		"2 ** -2":                       "0.25",
		"2^100":                         "1267650600228229401496703205376",
		"(-1)^(10^30 + 1)":              "-1",
		"9007199254740993 + 0":          "9007199254740993",
		"-7.5 % 2":                      "-1.5",
		"1_000 × 1.5e-3 ÷ .5 − 010":     "-7",
		"round(1250 * 1.045^10, 2)":     "1941.21",
		"round(2.675, 2) + round(-0.5)": "1.68",
		"round(1250, -2)":               "1300",
		"floor(-1.5) * ceil(1.2)":       "-4",
		"MAX(1, min(5, abs(-3)), 2)":    "3",
		"sqrt(1.44)":                    "1.2",
	} {
		if got, err := calculate(t.Context(), input{Expression: expression}); err != nil || got != (output{want, true}) {
			t.Errorf("%s: got %v, %v; want exactly %s", expression, got, err, want)
		}
	}
}

func TestRounded(t *testing.T) {
	for in, want := range map[input]string{
		{"2/3", 0}:           "0.6666666666666666666666666666666667",
		{"-2/3", 3}:          "-0.667",
		{"1e40/3", 3}:        "3.33e+39",
		{"sqrt(2)", 20}:      "1.4142135623730950488",
		{"sqrt(2)^2", 0}:     "2",
		{"27^(1/3)", 0}:      "3",
		{"ln(e^2) * pi", 10}: "6.283185307",
		{"log10(1000)", 0}:   "3",
		{"1.0001^100000", 8}: "22015.456",
	} {
		if got, err := calculate(t.Context(), in); err != nil || got != (output{want, false}) {
			t.Errorf("%v: got %v, %v; want about %s", in, got, err, want)
		}
	}
}

func TestErrors(t *testing.T) {
	for expression, want := range map[string]string{
		"1 / (2 - 2)":            "division by zero",
		"0^-1":                   "division by zero",
		"1 +":                    "near character 4: expected a number, found the end",
		"(1":                     `expected ")"`,
		"2 pi":                   `expected an operator, found "pi"`,
		"1,000 * 2":              "no thousands separators",
		"1.2.3":                  "is not a number",
		"sin(1)":                 `there is no "sin"`,
		"sqrt(-1)":               "needs a positive number",
		"(-8)^0.5":               "no fractional power",
		"9^9^9":                  "more than about 10000 digits",
		"exp(1e9)":               "more than about 10000 digits",
		"1e99999999999999999999": "more than about 10000 digits",
		strings.Repeat("(", 999): "nests more than 200",
	} {
		if _, err := calculate(t.Context(), input{Expression: expression}); !errors.Is(err, tool.ErrInvalidInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: got %v, want %q", expression, err, want)
		}
	}
}
