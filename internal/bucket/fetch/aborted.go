package fetch

import (
	"context"
	"iter"
	"math"
	"slices"

	"github.com/tierd/tierd/segment"
)

// AbortedIn returns the aborted transactions that overlap some offsets of m. The segments after m are given in later.
// A transaction that began at or after the offset undecided may have been aborted and
// still be missing, as those segments end before it does.
func (r *Reader) AbortedIn(
	ctx context.Context, m segment.Metadata, offsets segment.Range, later iter.Seq[segment.Metadata],
) (aborted []segment.AbortedTransaction, undecided int64, err error) {
	s, err := r.Open(ctx, m)
	if err != nil {
		return nil, 0, err
	}
	aborted = slices.Collect(s.Aborted(offsets))
	if s.KnowsAborted {
		return aborted, math.MaxInt64, nil
	}

	// Another plugin has indexed each transaction only where it ends.
	snapshot, _ := s.Index(segment.ProducerSnapshot)
	open := segment.OpenIn(snapshot)
	for next := range later {
		if len(open) == 0 {
			break
		}
		s, err = r.Open(ctx, next)
		if err != nil {
			return nil, 0, err
		}
		for a := range s.Aborted(segment.Range{First: m.EndOffset + 1, Last: m.EndOffset}) { // These reach across the end of m.
			if a.First <= offsets.Last {
				aborted = append(aborted, a)
			}
		}
		snapshot, _ = s.Index(segment.ProducerSnapshot)
		open = slices.DeleteFunc(segment.OpenIn(snapshot), func(o segment.OpenTransaction) bool { return o.First > m.EndOffset })
	}
	undecided = math.MaxInt64
	for _, o := range open {
		undecided = min(undecided, o.First)
	}
	return aborted, undecided, nil
}
