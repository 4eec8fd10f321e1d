package human

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// ParseTime takes a date, with or without a time and a zone, or Unix milliseconds. With no zone it is UTC.
func ParseTime(text string) (time.Time, error) {
	const least = 1e11 // a smaller number is more likely seconds, or a date with no hyphens
	if ms, err := strconv.ParseInt(text, 10, 64); err == nil && ms >= least {
		return time.UnixMilli(ms).UTC(), nil
	}
	for _, clock := range []string{"", "T15:04", "T15:04:05"} {
		for _, zone := range []string{"", "Z07:00", "Z0700"} {
			if t, err := time.Parse(time.DateOnly+clock+zone, strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)); err == nil {
				return t, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time; write it as 2026-03-31, as 2026-03-31T14:30:00Z, or in Unix milliseconds", text)
}

// ParseSpan takes what Span writes, and Go's durations.
func ParseSpan(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var n float64
		if n, err = strconv.ParseFloat(days, 64); err == nil && n < 100_000 {
			d = time.Duration(n * 24 * float64(time.Hour))
		} else {
			d = -1
		}
	}
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%.40q is not a length of time; write it as 90s, 15m, 12h or 200d", text)
	}
	return d, nil
}
