// Package records reads a partition's records from the bucket alone.
//
// Unless it is asked to, it yields no record of a transaction that was aborted, or whose outcome the bucket does not tell.
package records

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Query says which records are wanted.
type Query struct {
	Bucket *rsm.Bucket
	Reader *fetch.Reader
	// Offset is the first that is wanted.
	Offset int64
	// At, if set, makes the read begin at the first record that is not older.
	At time.Time
	// Uncommitted asks for the records of aborted and undecided transactions too.
	Uncommitted bool
	// IncludeExpired asks for the records before the log start too, as far as they are still stored.
	IncludeExpired bool
	// Notice is told of records that were asked for, and are left out.
	Notice func(error)
}

// errStop ends a read early. [Query.Read] does not return it.
var errStop = errors.New("no more are wanted")

// Read passes the wanted records of p to use, in order, for as long as use returns true.
func (q Query) Read(ctx context.Context, p catalog.Partition, use func(batch.Record) bool) error {
	if q.IncludeExpired && p.Descriptor != nil {
		p.Descriptor = new(*p.Descriptor)
		p.Descriptor.LogStart = -1
		p.Descriptor.StartEpoch = nil
	}
	stored, err := catalog.LoadFrom(ctx, q.Bucket, p, max(q.Offset, p.LogStart()))
	if err != nil {
		return err
	}
	history, tip := stored.ForReaders()
	if q.Offset > 0 {
		history.LogStart = max(history.LogStart, q.Offset)
	}
	c := &cursor{Query: q, use: use}
	log := history.Log(tip)
	for i, span := range log {
		if span.Segment == nil {
			err = c.skipHole(p, stored, span)
		} else {
			err = c.readSpan(ctx, span, segment.SegmentsOf(log[i+1:]))
		}
		if errors.Is(err, errStop) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A cursor is one read under way. It clears At once it has found its first record, as
// all later records are wanted, whatever their time.
type cursor struct {
	Query
	use     func(batch.Record) bool
	decoder batch.Decoder
}

// seeking reports whether the cursor still looks for the first record from At on.
func (c *cursor) seeking() bool { return !c.At.IsZero() }

// skipHole fails if a segment with an unreadable manifest starts in the hole, as its records may still be there.
func (c *cursor) skipHole(p catalog.Partition, stored *catalog.Stored, hole segment.Span) error {
	for _, entry := range stored.Unreadable {
		if hole.First <= entry.StartOffset && entry.StartOffset <= hole.Last {
			return entry.Damage
		}
	}
	if !c.seeking() {
		c.Notice(fmt.Errorf("the bucket does not hold offsets %d to %d of %s", hole.First, hole.Last, p))
	}
	return nil
}

// readSpan passes on the wanted records of a span. The later segments of the log may tell how its transactions ended.
func (c *cursor) readSpan(ctx context.Context, span segment.Span, later iter.Seq[segment.Metadata]) error {
	if c.seeking() {
		if span.Segment.MaxTimestamp < c.At.UnixMilli() {
			return nil
		}
		index, err := c.Reader.Index(ctx, *span.Segment, segment.TimeIndex)
		if err != nil {
			return err
		}
		span.First = max(span.First, segment.FloorOffset(*span.Segment, index, c.At.UnixMilli()))
	}
	hidden, err := c.hiddenTransactions(ctx, span, later)
	if err != nil {
		return err
	}
	var stopped error
	_, err = c.Reader.Scan(ctx, *span.Segment, span.First, func(b fetch.Batch) (more bool) {
		if b.FirstOffset > span.Last {
			return false
		}
		if b.FirstOffset >= hidden.undecidedFrom {
			c.Notice(fmt.Errorf("the bucket does not say how the transaction at offset %d of %s ended; --uncommitted reads on",
				hidden.undecidedFrom, span.Segment.ID.Partition))
			stopped = errStop
			return false
		}
		if b.Control || hidden.isAborted(b.Batch) {
			return true
		}
		stopped = c.passRecords(span, b)
		return stopped == nil
	})
	if err != nil {
		return err
	}
	return stopped
}

// passRecords passes on the wanted records of one batch.
func (c *cursor) passRecords(span segment.Span, b fetch.Batch) error {
	if c.seeking() && b.MaxTimestamp < c.At.UnixMilli() {
		return nil
	}
	isWanted := func(r batch.Record) bool {
		tooOld := c.seeking() && r.Timestamp < c.At.UnixMilli()
		return r.Offset >= span.First && !tooOld
	}
	var stopped error
	err := c.decoder.Records(b, isWanted, func(r batch.Record) (more bool) {
		c.At = time.Time{}
		if !c.use(r) {
			stopped = errStop
		}
		return stopped == nil
	})
	if err != nil {
		return fmt.Errorf("decode a batch of %s: %w", span.Segment.ID, err)
	}
	return stopped
}
