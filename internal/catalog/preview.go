package catalog

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/rsm"
)

// A Retention is a change to preview. A negative limit is none.
type Retention struct{ Ms, Bytes int64 }

// ParseRetention reads settings like retention.ms=200d.
func ParseRetention(changes []string) (Retention, error) {
	r := Retention{-1, -1}
	for _, change := range changes {
		key, value, _ := strings.Cut(strings.ReplaceAll(change, " ", ""), "=")
		n, err := strconv.ParseInt(value, 10, 64)
		switch {
		case key == "retention.ms" && err != nil:
			var d time.Duration
			d, err = human.ParseSpan(value)
			r.Ms = d.Milliseconds()
		case key == "retention.ms":
			r.Ms = n
		case key == "retention.bytes" && err != nil:
			var size uint64
			size, err = humanize.ParseBytes(value)
			r.Bytes = int64(min(size, math.MaxInt64))
		case key == "retention.bytes":
			r.Bytes = n
		case key == "remote.storage.enable" && strings.EqualFold(value, "false"):
			r.Bytes, err = 0, nil
		default:
			return r, fmt.Errorf("cannot preview %.60q; use retention.ms=200d, retention.bytes=500GB or remote.storage.enable=false", change)
		}
		if err != nil {
			return r, fmt.Errorf("cannot preview %.60q: give a number, with or without a unit, such as 200d or 500GB", change)
		}
	}
	return r, nil
}

// Dropped returns the segments of p that r would remove now, as Kafka decides:
// from the oldest on, and by size only while the rest still reach the limit.
// It does not know the bytes that are only on the brokers, which count too.
func (r Retention) Dropped(ctx context.Context, bucket *rsm.Bucket, p Partition) (Stock, error) {
	dropped, left := Stock{First: -1, Last: -1}, int64(0)
	if r.Bytes > 0 {
		for m, err := range Manifests(ctx, bucket, p.Partition, 0) {
			if err != nil {
				return dropped, err
			} else if m.EndOffset >= p.LogStart() {
				left += m.Size
			}
		}
	}
	for m, err := range Manifests(ctx, bucket, p.Partition, 0) {
		if err != nil {
			return dropped, err
		} else if m.EndOffset < p.LogStart() {
			continue
		}
		left -= m.Size
		if (r.Ms < 0 || time.Now().UnixMilli()-m.MaxTimestamp <= r.Ms) && (r.Bytes < 0 || max(left, 0) < r.Bytes) {
			break
		}
		s := Span(m)
		s.Segments, s.Bytes = 1, m.StoredSize+m.IndexesSize
		dropped.Add(s)
	}
	return dropped, nil
}
