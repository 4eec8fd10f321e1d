package rlmm

import (
	"slices"

	"github.com/google/btree"
)

// A replacement needs no record of its own kind, as its id names its family and its generation (see package segment).
// These rules follow from the usual records:
//
//   - While it is open, no query sees it.
//   - Its finish record supersedes the earlier generations, so that no query counts both, or neither.
//   - A delete of the generation before it abandons it if it is still open. Its finish is then void.
//
// The sweeper later gives a superseded segment a delete record, which settles it (settle.go). The
// order in which it removes a family's records keeps a later reading of the topic from judging otherwise.

// family returns the other entries of e's family that have a start record.
func (p *partition) family(e *entry) (others []*entry) {
	if !p.hasReplacements || !e.has(startKind) {
		return nil
	}
	collect := func(tree *btree.BTreeG[*entry]) {
		tree.AscendGreaterOrEqual(&entry{start: e.start}, func(other *entry) bool {
			if other.start == e.start && other != e && other.uuid.SameFamily(e.uuid) {
				others = append(others, other)
			}
			return other.start == e.start
		})
	}
	if listed := p.listed[AllEpochs]; listed != nil {
		collect(listed.BTreeG)
	}
	if p.unlisted != nil {
		collect(p.unlisted)
	}
	return others
}

// applyToFamily is called once a record of the given kind has been applied to e.
func (p *partition) applyToFamily(e *entry, k kind) {
	if !e.finished() {
		return
	}
	for _, other := range p.family(e) {
		younger := other.uuid.Generation() - e.uuid.Generation()
		switch {
		case k == deleteKind && younger == 1 && other.open():
			p.change(other, func() { other.abandoned = true })
		case younger < 0 && other.finished():
			p.change(other, func() { other.superseded = true })
		case younger > 0 && other.finished():
			p.change(e, func() { e.superseded = true })
		}
	}
}

func (e *entry) isOpenReplacement() bool { return e.open() && e.uuid.IsReplacement() }

// isUnsettled reports whether e has been superseded, and the bucket may not show that yet.
func (e *entry) isUnsettled() bool { return e.superseded && e.has(startKind) && !e.has(deleteKind) }

// storedIn returns the segment of e's family that queries see, or nil.
func (p *partition) storedIn(e *entry) *entry {
	for _, member := range append(p.family(e), e) {
		if member.stored() {
			return member
		}
	}
	return nil
}

// waitsForFamily reports whether the records of e must stay for another's sake. Without them, a later reading
// would take a void replacement for a finished one, or a superseded segment for a stored one.
func (p *partition) waitsForFamily(e *entry) bool {
	return e.finished() && slices.ContainsFunc(p.family(e), func(other *entry) bool {
		mayBeVoid := other.uuid.Generation() > e.uuid.Generation() && (other.open() || other.isVoid())
		return mayBeVoid || other.isUnsettled()
	})
}

// isVoid reports whether e is abandoned by the delete of the segment that it was to replace, and has no record that says so.
func (e *entry) isVoid() bool { return e.abandoned && !e.has(abandonKind) }
