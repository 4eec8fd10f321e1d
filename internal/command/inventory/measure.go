package inventory

import (
	"context"
	"errors"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// maxFillerLog is more than the log object of a filler has, also if that is encrypted.
const maxFillerLog = 256

// Measure returns the Usage of p. The counts come from a listing. For the offsets and times, it reads manifests
// only from each end of the log up to the first segment in which readers see records.
func Measure(ctx context.Context, bucket *rsm.Bucket, p catalog.Partition) (Usage, error) {
	m := measurement{bucket: bucket, partition: p, usage: Usage{First: -1, Last: -1}}
	for listed, err := range bucket.Walk(ctx, p.Partition, 0) {
		if err != nil {
			return m.usage, err
		}
		m.count(listed)
	}
	unread, err := m.addFirstWithRecords(ctx, m.ends)
	if err != nil {
		return m.usage, err
	}
	slices.Reverse(unread)
	_, err = m.addFirstWithRecords(ctx, unread)
	return m.usage, err
}

// A measurement is one call of [Measure].
type measurement struct {
	bucket    *rsm.Bucket
	partition catalog.Partition
	usage     Usage
	// ends are the segments that may have the first or the last record that readers see, by start offset.
	// They begin with the last segment that starts at or before the log start, if there is one.
	ends []rsm.Listed
}

// count takes in the next segment of the listing.
func (m *measurement) count(listed rsm.Listed) {
	m.usage.Bytes += listed.Bytes()
	m.usage.addClass(listed.Class, listed.Bytes())
	if !listed.Stands() {
		return
	}
	m.usage.Segments++

	// If this segment reaches back to the log start, readers do not need the one before it.
	logStart := m.partition.LogStart()
	if len(m.ends) > 0 && listed.StartOffset <= logStart {
		if previous := m.ends[0]; previous.StartOffset < logStart {
			m.addExpired(previous)
		}
		m.ends = nil
	}

	// What lies between two segments with records is at neither end, and is forgotten to save memory.
	// The very first segment cannot be one of the two, as it may have expired.
	if len(m.ends) > 2 && tooLargeForFiller(m.ends[1]) && tooLargeForFiller(listed) {
		m.ends = m.ends[:2]
	}
	m.ends = append(m.ends, listed)
}

func tooLargeForFiller(listed rsm.Listed) bool { return listed.Log > maxFillerLog }

// addFirstWithRecords adds the offsets and times of the first of segments in which readers see records.
// It returns the segments after that one.
func (m *measurement) addFirstWithRecords(ctx context.Context, segments []rsm.Listed) (unread []rsm.Listed, err error) {
	for i, listed := range segments {
		added, err := m.addExtent(ctx, listed)
		if err != nil {
			return nil, err
		}
		if added {
			return segments[i+1:], nil
		}
	}
	return nil, nil
}

// addExtent adds the offsets and times of a segment, unless it has expired or is a filler.
func (m *measurement) addExtent(ctx context.Context, listed rsm.Listed) (added bool, err error) {
	logStart := m.partition.LogStart()
	var visible Usage
	manifest, err := m.bucket.ReadManifest(ctx, listed.ID, listed.StartOffset)
	switch {
	case errors.Is(err, rsm.ErrNoObject) || errors.Is(err, segment.ErrCorrupt):
		// Damage is for `tierd verify` to report. The listing still tells where the segment starts.
		visible = Usage{First: listed.StartOffset, Last: max(listed.StartOffset, logStart)}
	case err != nil:
		return false, err
	case manifest.EndOffset < logStart:
		m.addExpired(listed)
		return false, nil
	case manifest.IsFiller():
		return false, nil
	default:
		visible = extent(manifest.Metadata, manifest.MinTimestamp)
	}
	visible.First = max(visible.First, logStart)
	m.usage.Add(visible)
	return true, nil
}

func (m *measurement) addExpired(listed rsm.Listed) {
	m.usage.ExpiredSegments++
	m.usage.ExpiredBytes += listed.Bytes()
}
