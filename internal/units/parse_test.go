package units_test

import (
	"testing"
	"time"

	"github.com/toolhost/toolhost/internal/units"
)

func check[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
}

func TestParseSize(t *testing.T) {
	check(t, units.ParseSize, map[string]int64{
		"64MiB": 64 << 20, "64 MiB": 64 << 20, "64MB": 64 << 20, "64m": 64 << 20, "64Mi": 64 << 20, "64\u00a0MB": 64 << 20,
		"1.5 GB": 3 << 29, "4096": 4096, "1,024 KB": 1 << 20, "010k": 10 << 10, "1e3": 1000,
	}, "", "MB", "-1MB", "1,5 GB", "64 MX", "1e99", "9999999999 TB", "0x10", "1/2")
}

func TestParseCount(t *testing.T) {
	check(t, units.ParseCount, map[string]int64{
		"1e9": 1e9, "1E+9": 1e9, "1_000_000_000": 1e9, "1,000,000,000": 1e9, "2.5e9": 25e8, "9223372036854775807": 1<<63 - 1,
	}, "", "1.5", "-1", "1.000.000", "9223372036854775808", "5G", "1e999999999", ".inf")
}

func TestParseDuration(t *testing.T) {
	check(t, units.ParseDuration, map[string]time.Duration{
		"50ms": 50 * time.Millisecond, "10 s": 10 * time.Second, "1m30s": 90 * time.Second, "1m 30s": 90 * time.Second,
		"2 Minutes": 2 * time.Minute, "0.5s": time.Second / 2, "90d": 90 * 24 * time.Hour,
	}, "", "10", "-1s", "soon", "1e20s")
}

func TestParseCores(t *testing.T) {
	check(t, units.ParseCores, map[string]float64{"2": 2, "0.5": 0.5, "500m": 0.5}, "", "0", "-1", "NaN", "inf", "two")
}

func FuzzParseSize(f *testing.F) {
	f.Add("1.5 GiB")
	f.Fuzz(func(t *testing.T, text string) {
		size, err := units.ParseSize(text)
		if again, _ := units.ParseSize(units.Size(size)); err == nil && (size < 0 || again != size) {
			t.Errorf("%q reads as %d, which prints as %q and reads as %d", text, size, units.Size(size), again)
		}
	})
}
