// Package units reads and prints sizes and counts as people write them.
package units

import "strconv"

// Size prints a number of bytes exactly, in the largest binary unit that divides it.
func Size(bytes int64) string {
	if bytes == 1 {
		return "1 byte"
	}
	unit := "bytes"
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if bytes == 0 || bytes%1024 != 0 {
			break
		}
		bytes, unit = bytes/1024, larger
	}
	return strconv.FormatInt(bytes, 10) + " " + unit
}
