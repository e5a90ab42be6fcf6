package quickjs

import (
	"fmt"
	"strings"
)

const base64Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

// lineTable turns a source map's mappings into ten hex digits for each line of the bundle: four
// for its source, and six for its line there, or 0 if it has none. Reading the map itself
// would cost a call that throws more fuel than most calls use.
func lineTable(mappings string) string {
	var table strings.Builder
	var source, line int
	for segments := range strings.SplitSeq(mappings, ";") {
		var column, foundSource, foundLine int
		for segment := range strings.SplitSeq(segments, ",") {
			fields := readNumbers(segment)
			if len(fields) < 3 {
				continue
			}
			source, line = source+fields[1], line+fields[2]
			// A segment in column 0 may only repeat the line before, so the first one after it counts.
			if column == 0 {
				column, foundSource, foundLine = fields[0], source, line+1
			}
		}
		fmt.Fprintf(&table, "%04x%06x", uint16(foundSource), foundLine&0xffffff)
	}
	return table.String()
}

// readNumbers reads base-64 variable-length quantities, whose lowest bit is the sign.
func readNumbers(segment string) (numbers []int) {
	value, shift := 0, 0
	for i := range len(segment) {
		digit := strings.IndexByte(base64Digits, segment[i])
		value, shift = value|(digit&31)<<shift, shift+5
		if digit < 32 {
			numbers = append(numbers, (value>>1)*(1-2*(value&1)))
			value, shift = 0, 0
		}
	}
	return numbers
}
