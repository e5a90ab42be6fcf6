package web

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/toolhost/toolhost/internal/metrics"
	"github.com/toolhost/toolhost/manifests"
)

// The chart's measures, in its own units. Buckets are about equal on a log scale, so each gets the same width.
const (
	chartLeft   = 170
	bucketWidth = 20
	rowHeight   = 56
	barHeight   = 44
)

// A chart has one histogram for each tier, over one axis. Each is scaled to its own tallest bar.
type chart struct {
	Left, Right, Bottom, Height int
	Rows                        []chartRow
	Ticks                       []tick
}

type chartRow struct {
	Tier        manifests.Tier
	Base        int
	Calls       uint64
	Median, P99 string
	Bars        []bar
}

type bar struct {
	X, Y, Width, Height int
	Title               string
}

type tick struct {
	X     int
	Label string
}

func chartOf(all []latency) chart {
	c := chart{Left: chartLeft, Right: chartLeft + (len(metrics.Bounds)+1)*bucketWidth, Bottom: len(all) * rowHeight}
	c.Height = c.Bottom + 20
	for i := 0; i < len(metrics.Bounds); i += 3 {
		c.Ticks = append(c.Ticks, tick{chartLeft + (i+1)*bucketWidth, duration(metrics.Bounds[i])})
	}
	for i, l := range all {
		row := chartRow{Tier: l.Tier, Base: (i + 1) * rowHeight, Calls: l.Counts.Count(), Median: quantile(l.Counts, 0.5), P99: quantile(l.Counts, 0.99)}
		tallest := slices.Max(l.Counts[:])
		for bucket, n := range l.Counts {
			if n > 0 {
				height := max(2, int(barHeight*float64(n)/float64(tallest)))
				title := fmt.Sprintf("%s: %s", bucketName(bucket), plural(n, "call"))
				row.Bars = append(row.Bars, bar{chartLeft + bucket*bucketWidth + 1, row.Base - height, bucketWidth - 2, height, title})
			}
		}
		c.Rows = append(c.Rows, row)
	}
	return c
}

// quantile names the bucket that holds it.
func quantile(counts *metrics.Histogram, q float64) string {
	left := uint64(math.Ceil(q * float64(counts.Count())))
	for bucket, n := range counts {
		if n >= left {
			return bucketName(bucket)
		}
		left -= n
	}
	return bucketName(len(counts) - 1)
}

func bucketName(bucket int) string {
	if bucket == len(metrics.Bounds) {
		return "> " + duration(metrics.Bounds[bucket-1])
	}
	return "≤ " + duration(metrics.Bounds[bucket])
}

// duration keeps three digits.
func duration(d time.Duration) string {
	switch seconds := d.Seconds(); {
	case seconds < 999.5e-6:
		return fmt.Sprintf("%.3g µs", seconds*1e6)
	case seconds < 999.5e-3:
		return fmt.Sprintf("%.3g ms", seconds*1e3)
	case seconds < 100:
		return fmt.Sprintf("%.3g s", seconds)
	default:
		return fmt.Sprintf("%.0f s", seconds)
	}
}
