package catalog

import (
	"context"
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Piece is the part of a segment that belongs to a partition's log.
type Piece struct {
	First, Last int64
	*rsm.Manifest
}

// lookBack is how many segments that start before an offset are read to find the one that holds it.
const lookBack = 64

// Manifests yields those of p that can matter from offset on, by start offset.
// One that is deleted between the listing and its read is left out.
func Manifests(ctx context.Context, bucket *rsm.Bucket, p segment.Partition, offset int64) iter.Seq2[*rsm.Manifest, error] {
	listed := func(yield func(rsm.Listed, error) bool) {
		var before []rsm.Listed
		flush := func() bool {
			all := before
			before = nil
			return !slices.ContainsFunc(all, func(l rsm.Listed) bool { return !yield(l, nil) })
		}
		for l, err := range bucket.Walk(ctx, p, 0) {
			switch {
			case err == nil && l.Manifest < 0:
			case err == nil && l.StartOffset <= offset:
				before = append(before[max(0, len(before)+1-lookBack):], l)
			case !flush() || !yield(l, err):
				return
			}
		}
		flush()
	}
	return func(yield func(*rsm.Manifest, error) bool) {
		for m, err := range ordered.Map(ctx, listed, Width, func(ctx context.Context, l rsm.Listed) (*rsm.Manifest, error) {
			m, err := bucket.Describe(ctx, l.ID, l.StartOffset)
			if errors.Is(err, rsm.ErrNoObject) {
				return nil, nil
			}
			return &m, err
		}) {
			if (m != nil || err != nil) && !yield(m, err) {
				return
			}
		}
	}
}

// Log yields the pieces that hold a log from offset on: in order, with no
// overlap, and with holes only where no segment can serve. It holds only the
// segments that overlap the offset it is at.
//
// An unclean election leaves records in the bucket that are no longer in the
// log. The leader that it elects copies the segment in which the histories
// part, under a higher epoch. So at each offset the highest epoch wins, and the
// log never goes back to a lower one.
func Log(manifests iter.Seq2[*rsm.Manifest, error], offset int64) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		c := chainer{epoch: -1, yield: func(p Piece) bool {
			p.First = max(p.First, offset)
			return p.Last < offset || yield(p, nil)
		}}
		for m, err := range manifests {
			if err != nil {
				yield(Piece{}, err)
				return
			}
			if !c.advance(m.StartOffset) {
				return
			}
			c.active = append(c.active, m)
		}
		_ = c.advance(math.MaxInt64) && c.flush()
	}
}

type chainer struct {
	yield  func(Piece) bool
	active []*rsm.Manifest // those that start at or before at
	at     int64
	epoch  int32
	piece  Piece // not yet yielded
}

func (c *chainer) flush() bool { return c.piece.Manifest == nil || c.yield(c.piece) }

// advance decides the offsets before end, at which the next segment starts.
func (c *chainer) advance(end int64) bool {
	for c.at < end {
		c.active = slices.DeleteFunc(c.active, func(m *rsm.Manifest) bool { return m.EndOffset < c.at })
		var best *rsm.Manifest
		next := end // where the choice may change
		for _, m := range c.active {
			next = min(next, m.EndOffset+1)
			if i := slices.IndexFunc(m.Epochs, func(e segment.Epoch) bool { return e.Start > c.at }); i >= 0 {
				next = min(next, m.Epochs[i].Start)
			}
			// Of equals: the one that we are in, or else the one that reaches furthest.
			switch epoch := segment.EpochAt(m.Epochs, c.at); {
			case epoch < c.epoch:
			case epoch > c.epoch || best == nil || m == c.piece.Manifest || best != c.piece.Manifest && m.EndOffset > best.EndOffset:
				best, c.epoch = m, epoch
			}
		}
		if best != nil && (best != c.piece.Manifest || c.piece.Last+1 != c.at) {
			if !c.flush() {
				return false
			}
			c.piece = Piece{First: c.at, Manifest: best}
		}
		if best != nil {
			c.piece.Last = next - 1
		}
		c.at = next
	}
	return true
}
