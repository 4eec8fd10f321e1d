package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/segment"
)

// maxWindow is the most unpacked bytes that a lookup by time keeps for a codec. A broker's own zstd has the same limit.
// docs/security.md states it.
const maxWindow = 128 << 20

// A match is the record that a lookup by time has found.
type match struct {
	offset, timestamp int64
	epoch             int32
}

// beats reports whether m is the better answer to a lookup of the greatest timestamp: the newer, or of equals the first.
// The timestamp of m is not less than that of other.
func (m *match) beats(other *match) bool {
	return m.timestamp > other.timestamp || m.offset < other.offset
}

// firstSince returns the first stored record that is not older than timestamp, or nil.
func (s *server) firstSince(ctx context.Context, log *logSnapshot, timestamp int64) (*match, error) {
	for _, span := range withoutHoles(log.spans) {
		found, err := s.firstInSpan(ctx, span, timestamp)
		if found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

func (s *server) firstInSpan(ctx context.Context, span segment.Span, timestamp int64) (found *match, err error) {
	if span.Segment.MaxTimestamp < timestamp {
		return nil, nil
	}
	index, err := s.Reader.Index(ctx, *span.Segment, segment.TimeIndex)
	if err != nil {
		return nil, err
	}
	span.First = max(span.First, segment.FloorOffset(*span.Segment, index, timestamp))
	err = s.scan(ctx, span, &timestamp, func(m match) bool {
		found = &m
		return false
	})
	return found, err
}

// newest returns the first of the stored records with the greatest timestamp, or nil if that timestamp is less than least.
func (s *server) newest(ctx context.Context, log *logSnapshot, least int64) (best *match, err error) {
	// The newest segments come first, so that most of the others need not be read.
	spans := withoutHoles(log.spans)
	slices.SortStableFunc(spans, func(a, b segment.Span) int { return cmp.Compare(b.Segment.MaxTimestamp, a.Segment.MaxTimestamp) })
	least = max(least, 0)
	for _, span := range spans {
		greatest := span.Segment.MaxTimestamp
		if greatest < least {
			break
		}
		onlyLaterEquals := best != nil && greatest == best.timestamp && span.First > best.offset
		if onlyLaterEquals {
			continue
		}
		found, err := s.newestInSpan(ctx, span, least)
		if err != nil {
			return nil, err
		}
		if found != nil && (best == nil || found.beats(best)) {
			best = found
			least = found.timestamp
		}
	}
	return best, nil
}

func (s *server) newestInSpan(ctx context.Context, span segment.Span, least int64) (*match, error) {
	index, err := s.Reader.Index(ctx, *span.Segment, segment.TimeIndex)
	if err != nil {
		return nil, err
	}
	if len(index) == 0 { // A segment with no timestamps is dated by its file, and has an empty index.
		return nil, nil
	}
	found, err := s.firstInSpan(ctx, span, span.Segment.MaxTimestamp)
	if found != nil || err != nil {
		return found, err
	}
	// The segment's newest record is deleted or undone, so the span is searched for its own newest.
	err = s.scan(ctx, span, &least, func(m match) bool {
		if found == nil || m.timestamp > found.timestamp {
			found = &m
			least = m.timestamp
		}
		return true
	})
	return found, err
}

// scan passes the records of span that are not older than least to use, while that returns true.
// If use raises least, the batches that are older are not decoded. It may pass a record twice.
//
// It begins with little memory. Where a batch needs more, it gives back all that it has, and goes on from that batch with more.
func (s *server) scan(ctx context.Context, span segment.Span, least *int64, use func(match) bool) error {
	scan := &timeScan{span: span, least: least, use: use, decoder: new(batch.Decoder)}
	for {
		release, err := s.reserveOldRead(ctx, fetch.ScanMemory+scan.decoder.Memory())
		if err != nil {
			return fmt.Errorf("wait for memory to look up a time in %s: %w", span.Segment.ID, err)
		}
		err = scan.run(ctx, s.Reader)
		window := scan.decoder.Window()
		scan.decoder = scan.decoder.Larger()
		if window == maxWindow {
			debug.FreeOSMemory() // Otherwise the next lookup would take as much again while the process still has this window.
		}
		release()
		if !errors.Is(err, batch.ErrWindow) {
			return err
		}
		if window == maxWindow {
			return fmt.Errorf("%w, which is the limit for a lookup by time; `tierd cat --at` finds the offset", err)
		}
	}
}

// A timeScan is one scan under way. Its span begins at the batch that it has come to.
type timeScan struct {
	span    segment.Span
	least   *int64
	use     func(match) bool
	decoder *batch.Decoder
}

func (t *timeScan) run(ctx context.Context, reader *fetch.Reader) error {
	var decodeErr error
	_, err := reader.Scan(ctx, *t.span.Segment, t.span.First, func(b fetch.Batch) bool {
		wantsMore := true
		if b.MaxTimestamp >= *t.least {
			wantsMore, decodeErr = t.passRecords(b)
		}
		if decodeErr != nil {
			return false
		}
		t.span.First = b.LastOffset + 1
		return wantsMore && b.LastOffset < t.span.Last
	})
	if decodeErr != nil {
		return fmt.Errorf("decode a batch of %s: %w", t.span.Segment.ID, decodeErr)
	}
	return err
}

func (t *timeScan) passRecords(b fetch.Batch) (wantsMore bool, err error) {
	wantsMore = true
	err = t.decoder.Times(b, func(r batch.Record) bool {
		inSpan := t.span.First <= r.Offset && r.Offset <= t.span.Last
		if inSpan && r.Timestamp >= *t.least {
			wantsMore = t.use(match{offset: r.Offset, timestamp: r.Timestamp, epoch: b.LeaderEpoch})
		}
		return wantsMore
	})
	return wantsMore, err
}
