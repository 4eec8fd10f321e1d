package rsm

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/tierd/tierd/segment"
)

// The bucket alone shows which segment of a family stands. A replacement is uploaded beside the segment that it is to replace, and
// counts for nothing until it has a fourth object, which is empty. That is written once the metadata has recorded the
// replacement, and before the old segment is deleted. So an upload that is late, or has lost a race, never stands in its place.

// Stands reports whether the segment has a manifest, and no other of its family stands in its place.
func (l Listed) Stands() bool { return l.Manifest >= 0 && !l.Outranked }

func (l Listed) isConfirmed() bool { return l.confirmed || !l.ID.UUID.IsReplacement() }

// rank sets Outranked in segments that start at one offset. A confirmed segment outranks the earlier
// ones even if it has lost its manifest, as they may hold records that have been erased.
func rank(segments []Listed) {
	for i, l := range segments {
		for _, other := range segments {
			counts := other.Manifest >= 0 || other.confirmed
			if counts && other.ID.UUID.SameFamily(l.ID.UUID) && outranks(other, l) {
				segments[i].Outranked = true
			}
		}
	}
}

// outranks prefers the newest of the confirmed segments. With none of those left, it prefers the oldest of the others.
// Of two attempts at one generation, it prefers one that is whole.
func outranks(a, b Listed) bool {
	if a.isConfirmed() != b.isConfirmed() {
		return a.isConfirmed()
	}
	order := cmp.Compare(a.ID.UUID.Generation(), b.ID.UUID.Generation())
	if a.isConfirmed() {
		return order > 0
	}
	if order == 0 && a.isWhole() != b.isWhole() {
		return a.isWhole()
	}
	return cmp.Or(order, bytes.Compare(a.ID.UUID[:], b.ID.UUID[:])) < 0
}

// Relist returns m as a listing of its partition shows it now. It reports false if that has none of its objects.
func (b *Bucket) Relist(ctx context.Context, m segment.Metadata) (_ Listed, found bool, _ error) {
	for listed, err := range b.Walk(ctx, m.ID.Partition, m.StartOffset) {
		if err != nil {
			return Listed{}, false, err
		}
		if listed.StartOffset > m.StartOffset {
			break
		}
		if listed.ID == m.ID {
			return listed, true, nil
		}
	}
	return newListed(m), false, nil
}

// Stands reports whether a reader of the bucket alone would take m, and no other segment of its family.
func (b *Bucket) Stands(ctx context.Context, m segment.Metadata) (bool, error) {
	listed, _, err := b.Relist(ctx, m)
	return listed.Stands(), err
}

// ConfirmReplacement makes m stand in the place of the earlier segments of its family. It fails unless the objects of m are there.
func (b *Bucket) ConfirmReplacement(ctx context.Context, m segment.Metadata) error {
	listed, err := b.listSegment(ctx, m)
	if err != nil {
		return err
	}
	if !listed.isWhole() {
		return fmt.Errorf("%s: %w, so the segment that it replaces stays; run `tierd repair`", b.Name(m), ErrNoObject)
	}
	if err := b.put(ctx, b.baseKey(m)+standsSuffix, nil); err != nil {
		return err
	}
	listed, err = b.listSegment(ctx, m)
	if err != nil {
		return err
	}
	if !listed.confirmed {
		return fmt.Errorf("the store took %s, and does not list it; run `tierd doctor`", b.Name(m)+standsSuffix)
	}
	b.notify(m.ID.Partition, SegmentsAdded, m.StartOffset)
	return nil
}
