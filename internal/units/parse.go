package units

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/toolhost/toolhost/internal/lazyregexp"
)

// quantity matches a number and its unit. Commas count only between groups of
// three digits, so that the decimal comma of "1,5" is refused and not misread.
var quantity = lazyregexp.New(`^\+?((?:\d{1,3}(?:,\d{3})+|\d[\d_]{0,40})(?:\.\d{0,20})?|\.\d{1,20})(e[+-]?\d{1,2})?\s*(\pL*)$`)

var sizeUnits = unitTable(map[string]int64{
	" b byte bytes": 1, "k kb ki kib": 1 << 10, "m mb mi mib": 1 << 20, "g gb gi gib": 1 << 30, "t tb ti tib": 1 << 40,
})

var timeUnits = unitTable(map[string]int64{
	"us µs":                            int64(time.Microsecond),
	"ms msec millisecond milliseconds": int64(time.Millisecond),
	"s sec secs second seconds":        int64(time.Second),
	"m min mins minute minutes":        int64(time.Minute),
	"h hr hrs hour hours":              int64(time.Hour),
	"d day days":                       int64(24 * time.Hour),
	"w week weeks":                     int64(7 * 24 * time.Hour),
})

func unitTable(groups map[string]int64) map[string]int64 {
	table := map[string]int64{}
	for names, factor := range groups {
		for name := range strings.SplitSeq(names, " ") {
			table[name] = factor
		}
	}
	return table
}

// scale returns the exact value of a number with one of the units.
func scale(text string, units map[string]int64) (*big.Rat, bool) {
	match := quantity().FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(text), " ")))
	if match == nil {
		return nil, false
	}
	factor, known := units[match[3]]
	value, ok := new(big.Rat).SetString(strings.NewReplacer("_", "", ",", "").Replace(match[1]) + match[2])
	if !known || !ok {
		return nil, false
	}
	return value.Mul(value, big.NewRat(factor, 1)), true
}

func floor(text string, value *big.Rat) (int64, error) {
	whole := new(big.Int).Quo(value.Num(), value.Denom())
	if !whole.IsInt64() {
		return 0, fmt.Errorf("%.60q is too large", text)
	}
	return whole.Int64(), nil
}

// ParseSize reads a number of bytes: "4096", "64MiB", "1.5 GB". Every unit is
// a power of 1024, as people mean it when they speak of memory.
func ParseSize(text string) (int64, error) {
	value, ok := scale(text, sizeUnits)
	if !ok {
		return 0, fmt.Errorf("%.60q is not a size; write one such as 512KiB, 64MiB or 1GiB", text)
	}
	return floor(text, value)
}

// ParseCount reads a whole number that is not negative: "1000", "1e9", "1_000_000_000".
func ParseCount(text string) (int64, error) {
	value, ok := scale(text, map[string]int64{"": 1})
	if !ok || !value.IsInt() {
		return 0, fmt.Errorf("%.60q is not a count; write a whole number such as 64, 1e9 or 1_000_000", text)
	}
	return floor(text, value)
}

// ParseDuration reads a length of time that is not negative: "50ms", "1m30s", "2 minutes", "90d".
func ParseDuration(text string) (time.Duration, error) {
	if value, ok := scale(text, timeUnits); ok {
		nanoseconds, err := floor(text, value)
		return time.Duration(nanoseconds), err
	}
	if d, err := time.ParseDuration(strings.ReplaceAll(text, " ", "")); err == nil && d >= 0 {
		return d, nil
	}
	return 0, fmt.Errorf("%.60q is not a length of time; write a number and its unit, such as 50ms, 10s or 2m", text)
}

const maxCores = 1024

// ParseCores reads "0.5", or "500m" as Kubernetes writes it.
func ParseCores(text string) (float64, error) {
	number, milli := strings.CutSuffix(strings.TrimSpace(text), "m")
	cores, err := strconv.ParseFloat(number, 64)
	if milli {
		cores /= 1000
	}
	if err != nil || math.IsNaN(cores) || cores < 0.01 || cores > maxCores {
		return 0, fmt.Errorf("%.60q is not a number of cores from 0.01 to %d; write one such as 0.5 or 2", text, maxCores)
	}
	return cores, nil
}
