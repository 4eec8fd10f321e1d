// Package records reads a partition's records from the bucket alone.
package records

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/internal/fetch"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Query says which records are wanted.
type Query struct {
	Bucket *rsm.Bucket
	Reader *fetch.Reader
	Offset int64
	// At, if set, begins at the first record that is not older.
	At          time.Time
	Uncommitted bool
	// Notice is told of what is left out, though it was asked for.
	Notice func(error)
}

var errStop = errors.New("no more are wanted")

// Read passes the records to use, while that returns true.
func (q Query) Read(ctx context.Context, p catalog.Partition, use func(*kgo.Record) bool) error {
	from := max(q.Offset, p.LogStart())
	next, stop := iter.Pull2(catalog.Log(catalog.Manifests(ctx, q.Bucket, p.Partition, from), from))
	defer stop()
	c := &cursor{Query: q, next: next, use: use}
	for first := true; c.peek(0); first, c.ahead = false, c.ahead[1:] {
		piece := c.ahead[0]
		if piece.First > from && c.At.IsZero() && (!first || q.Offset > 0 || p.Note != nil) {
			q.Notice(fmt.Errorf("the bucket does not hold offsets %d to %d of %s", from, piece.First-1, p))
		}
		if err := c.read(ctx, piece); errors.Is(err, errStop) {
			return nil
		} else if err != nil {
			return err
		}
		from = piece.Last + 1
	}
	return c.err
}

type cursor struct {
	Query
	use   func(*kgo.Record) bool
	next  func() (catalog.Piece, error, bool)
	ahead []catalog.Piece
	err   error
}

// peek reports whether ahead has a piece at i.
func (c *cursor) peek(i int) bool {
	if i == len(c.ahead) && c.err == nil {
		if piece, err, ok := c.next(); ok && err == nil {
			c.ahead = append(c.ahead, piece)
		} else {
			c.err = err
		}
	}
	return i < len(c.ahead)
}

func (c *cursor) later(yield func(segment.Metadata) bool) {
	for i := 1; c.peek(i) && yield(c.ahead[i].Metadata); i++ {
	}
}

var decompressor = kgo.DefaultDecompressor()

func (c *cursor) read(ctx context.Context, piece catalog.Piece) (failure error) {
	if !c.At.IsZero() {
		if piece.MaxTimestamp < c.At.UnixMilli() {
			return nil
		}
		index, err := c.Reader.Index(ctx, piece.Metadata, segment.TimeIndex)
		if err != nil {
			return err
		}
		piece.First = max(piece.First, segment.FloorOffset(piece.Metadata, index, c.At.UnixMilli()))
	}
	aborted, undecided := map[int64][]rlmm.Range{}, int64(math.MaxInt64)
	if !c.Uncommitted {
		all, first, err := c.Reader.Aborted(ctx, piece.Metadata, c.later)
		if err = errors.Join(err, c.err); err != nil {
			return err
		}
		for _, a := range all {
			aborted[a.Producer] = append(aborted[a.Producer], rlmm.Range{First: a.First, Last: a.Last})
		}
		undecided = first
	}
	_, err := c.Reader.Batches(ctx, piece.Metadata, piece.First, func(b segment.Batch, data []byte) bool {
		switch {
		case b.FirstOffset > piece.Last:
			return false
		case b.FirstOffset >= undecided:
			c.Notice(fmt.Errorf("the bucket does not say how the transaction at offset %d of %s ended; --uncommitted reads on", undecided, piece.ID.Partition))
			failure = errStop
		case b.Control, b.Transactional && slices.ContainsFunc(aborted[b.Producer], func(r rlmm.Range) bool { return r.First <= b.FirstOffset && b.FirstOffset <= r.Last }):
		default:
			failure = c.pass(piece, data)
		}
		return failure == nil
	})
	if err != nil {
		return err
	}
	return failure
}

func (c *cursor) pass(piece catalog.Piece, data []byte) error {
	batch, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: piece.First, Partition: piece.ID.Partition.Index},
		&kmsg.FetchResponseTopicPartition{RecordBatches: data}, decompressor, nil)
	for _, r := range batch.Records {
		if r.Timestamp.Before(c.At.Truncate(time.Millisecond)) {
			continue
		}
		if c.At = (time.Time{}); !c.use(r) {
			return errStop
		}
	}
	if batch.Err != nil {
		return fmt.Errorf("decode a batch of %s: %w", piece.ID, batch.Err)
	}
	return nil
}
