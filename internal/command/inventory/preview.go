package inventory

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// ParseRetention reads settings like retention.ms=200d. A limit that they do not name is unlimited.
func ParseRetention(changes []string) (segment.Retention, error) {
	retention := segment.Unlimited
	for _, change := range changes {
		key, value, _ := strings.Cut(strings.ReplaceAll(change, " ", ""), "=")
		var err error
		switch {
		case key == "retention.ms":
			retention.Ms, err = parseMilliseconds(value)
		case key == "retention.bytes":
			retention.Bytes, err = parseBytes(value)
		case key == "remote.storage.enable" && strings.EqualFold(value, "false"):
			// Turning tiering off drops every stored segment, as a limit of no bytes does.
			retention.Bytes = 0
		default:
			const examples = "retention.ms=200d, retention.bytes=500GB or remote.storage.enable=false"
			return retention, fmt.Errorf("cannot preview %.60q; use %s", change, examples)
		}
		if err != nil {
			return retention, fmt.Errorf("cannot preview %.60q: give a number, with or without a unit, such as 200d or 500GB", change)
		}
	}
	return retention, nil
}

// parseMilliseconds takes a bare number, as Kafka does, or one with a unit of time.
func parseMilliseconds(text string) (int64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	span, err := human.ParseSpan(text)
	return span.Milliseconds(), err
}

// parseBytes takes a bare number, as Kafka does, or one with a unit of size.
func parseBytes(text string) (int64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	size, err := humanize.ParseBytes(text)
	return int64(min(size, math.MaxInt64)), err
}

// parallelPreviews is how many partitions are previewed side by side. It is small,
// as each reads many manifests at once, and keeps an entry for each in memory.
const parallelPreviews = 8

// DroppedByPartition returns what [Dropped] does for each of the partitions of one topic, by their numbers.
func DroppedByPartition(
	ctx context.Context, bucket *rsm.Bucket, partitions []catalog.Partition, retention segment.Retention,
) (map[int32]Usage, error) {
	preview := func(ctx context.Context, p catalog.Partition) (Usage, error) {
		dropped, err := Dropped(ctx, bucket, p, retention)
		dropped.Index = &p.Index
		return dropped, err
	}
	byPartition := map[int32]Usage{}
	for dropped, err := range ordered.Map(ctx, ordered.Of(slices.Values(partitions)), parallelPreviews, preview) {
		if err != nil {
			return nil, err
		}
		byPartition[*dropped.Index] = dropped
	}
	return byPartition, nil
}

// Dropped returns the Usage of the segments of p that a retention would remove now. It does not know the
// bytes that are only on the brokers, which count toward a limit by size too.
func Dropped(ctx context.Context, bucket *rsm.Bucket, p catalog.Partition, retention segment.Retention) (Usage, error) {
	dropped := Usage{First: -1, Last: -1}
	stored, err := catalog.Load(ctx, bucket, p, nil)
	if err != nil {
		return dropped, err
	}
	history := stored.WithDamaged().History
	log := history.Log(history.Tip())
	newStart := retention.LogStart(log, 0, time.Now())
	for _, span := range log {
		hasRecords := span.Segment != nil && !span.Segment.IsFiller()
		if !hasRecords || span.Last >= newStart {
			continue
		}
		entry := stored.Entries[span.Segment.ID.UUID]
		usage := extent(entry.Metadata, entry.MinTimestamp)
		usage.Last = span.Last // The next segment may hold the offsets after it, and stay.
		usage.Segments = 1
		usage.Bytes = entry.Bytes
		dropped.Add(usage)
	}
	return dropped, nil
}
