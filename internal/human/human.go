// Package human writes figures for people, and reads theirs.
package human

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Bytes is like "6.9 MB".
func Bytes(n int64) string { return humanize.Bytes(uint64(max(n, 0))) }

// Span is like "40s", "4m", "9h" or "200d".
func Span(d time.Duration) string {
	switch d = max(d, 0); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0fs", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0fm", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0fh", d.Hours())
	}
	return fmt.Sprintf("%.0fd", d.Hours()/24)
}

// Seconds is the Span of so many.
func Seconds(n int64) string { return Span(time.Duration(min(n, 1<<33)) * time.Second) }

// Age is the Span since t, or "-" for the zero time.
func Age(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return Span(time.Since(t))
}

// Time is t to the second in UTC, or "-" for the zero time.
func Time(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

// Stamp turns one of Kafka's timestamps into a time, which is zero if there is none that a calendar holds.
func Stamp(ms int64) time.Time {
	if t := time.UnixMilli(ms).UTC(); ms >= 0 && t.Year() <= 9999 {
		return t
	}
	return time.Time{}
}

// Count is like "1 segment" or "3 segments".
func Count[N int | int32 | int64](n N, thing string) string { return english.Plural(int(n), thing, "") }

// Printable escapes all that could drive a terminal, or begin a line of its own.
// Its escapes are JSON's, so it can be applied to JSON too.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
