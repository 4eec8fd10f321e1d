package catalog_test

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// Leaders come and go, cleanly or not, and each rolls where it likes. The log must be the last one's.
func TestLogIsTheLastLeaders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log []int32 // the epoch of each offset
		var manifests []*rsm.Manifest
		for epoch := range int32(rapid.IntRange(1, 5).Draw(t, "leaders")) {
			shared := len(log) - rapid.IntRange(0, len(log)).Draw(t, "lost")
			log = append(log[:shared:shared], slices.Repeat([]int32{epoch}, rapid.IntRange(1, 20).Draw(t, "written"))...)
			for start := rapid.IntRange(max(0, shared-6), shared).Draw(t, "start"); start < len(log); {
				end := min(max(start, shared)+rapid.IntRange(1, 8).Draw(t, "size"), len(log))
				m := &rsm.Manifest{Metadata: segment.Metadata{StartOffset: int64(start), EndOffset: int64(end - 1)}}
				for at := start; at < end; at++ {
					if at == start || log[at] != log[at-1] {
						m.Epochs = append(m.Epochs, segment.Epoch{Epoch: log[at], Start: int64(at)})
					}
				}
				manifests, start = append(manifests, m), end
			}
		}
		manifests = rapid.Permutation(manifests).Draw(t, "order")
		slices.SortStableFunc(manifests, func(a, b *rsm.Manifest) int { return cmp.Compare(a.StartOffset, b.StartOffset) })
		from := rapid.IntRange(0, len(log)).Draw(t, "from")
		got := slices.Clone(log[:from])
		for p := range catalog.Log(ordered.Of(slices.Values(manifests)), int64(from)) {
			if p.First != int64(len(got)) {
				t.Fatalf("a piece starts at %d, after %d", p.First, len(got))
			}
			for at := p.First; at <= p.Last; at++ {
				got = append(got, segment.EpochAt(p.Epochs, at))
			}
		}
		if !slices.Equal(got, log) {
			t.Fatalf("got %v, want %v", got, log)
		}
	})
}
