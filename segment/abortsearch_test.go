package segment

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAnAbortSearchFindsWhatAScanDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int64{0, 1, 31, 32, 33, 64, 500} {
		var index []byte
		for i := range count {
			last := 10*i + random.Int64N(30) // They are not quite in order.
			index = AbortedTransaction{Producer: i, First: last - random.Int64N(1<<random.IntN(12)), Last: last}.AppendTo(index)
		}
		search := NewAbortSearch(index)
		for range 100 {
			first := random.Int64N(10*count + 50)
			offsets := Range{First: first, Last: first - 1 + random.Int64N(40)}
			want := slices.DeleteFunc(slices.Collect(AbortedIn(index)), func(a AbortedTransaction) bool {
				return a.Last < offsets.First || a.First > offsets.Last
			})
			if got := slices.Collect(search.Overlapping(index, offsets)); !slices.Equal(got, want) {
				t.Fatalf("of %d, in %v: got %v, want %v", count, offsets, got, want)
			}
		}
	}
}

// The search is given another index, whose entries all match. So it yields each one that it looks at.
func TestAnAbortSearchLooksAtFewEntries(t *testing.T) {
	for _, count := range []int64{1000, 10_000} {
		var index, matching []byte
		for i := range count {
			index = AbortedTransaction{First: 2 * i, Last: 2*i + 1}.AppendTo(index)
			matching = AbortedTransaction{Last: 2 * count}.AppendTo(matching)
		}
		seen := slices.Collect(NewAbortSearch(index).Overlapping(matching, Range{First: count, Last: count + 10}))
		if len(seen) == 0 || len(seen) > 2*abortsPerLeaf {
			t.Errorf("it looks at %d of %d entries", len(seen), count)
		}
	}
}
