package segment

import (
	"iter"
	"math"
	"math/bits"
)

// abortsPerLeaf is how many entries of an index an [AbortSearch] looks at together.
const abortsPerLeaf = 32

// An AbortSearch finds the entries of a transaction index that overlap some offsets, and skips most of the others.
// It relies neither on the order of the entries, nor on their stable offsets, which may be too high.
type AbortSearch struct {
	// nodes is a binary tree: the children of node i are 2i and 2i+1, and the second half
	// are the leaves. Each node has the least first and the greatest last offset below it.
	nodes []Range
}

// NewAbortSearch reads all of index once. It does not keep it.
func NewAbortSearch(index []byte) AbortSearch {
	leaves := 1 << bits.Len(uint(len(index)/TxnEntrySize/abortsPerLeaf))
	nodes := make([]Range, 2*leaves)
	for i := range nodes {
		nodes[i] = Range{First: math.MaxInt64, Last: math.MinInt64}
	}
	entry := 0
	for a := range AbortedIn(index) {
		leaf := leaves + entry/abortsPerLeaf
		nodes[leaf] = covering(nodes[leaf], Range{First: a.First, Last: a.Last})
		entry++
	}
	for i := leaves - 1; i > 0; i-- {
		nodes[i] = covering(nodes[2*i], nodes[2*i+1])
	}
	return AbortSearch{nodes}
}

func covering(a, b Range) Range {
	return Range{First: min(a.First, b.First), Last: max(a.Last, b.Last)}
}

// Memory returns how many bytes s holds.
func (s AbortSearch) Memory() int64 {
	const rangeSize = 16
	return int64(len(s.nodes)) * rangeSize
}

// Overlapping yields the entries that end at or after offsets.First, and begin at
// or before offsets.Last, in their order. The index must be the one that s was made from.
func (s AbortSearch) Overlapping(index []byte, offsets Range) iter.Seq[AbortedTransaction] {
	overlaps := func(first, last int64) bool { return last >= offsets.First && first <= offsets.Last }
	leaves := len(s.nodes) / 2
	const leafSize = abortsPerLeaf * TxnEntrySize
	return func(yield func(AbortedTransaction) bool) {
		for pending := []int{1}; len(pending) > 0; {
			node := pending[len(pending)-1]
			pending = pending[:len(pending)-1]
			if !overlaps(s.nodes[node].First, s.nodes[node].Last) {
				continue
			}
			if node < leaves {
				pending = append(pending, 2*node+1, 2*node)
				continue
			}
			start := min((node-leaves)*leafSize, len(index))
			for a := range AbortedIn(index[start:min(start+leafSize, len(index))]) {
				if overlaps(a.First, a.Last) && !yield(a) {
					return
				}
			}
		}
	}
}
