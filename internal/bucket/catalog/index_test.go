package catalog_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// describe returns all that a caller can see of stored.
func describe(stored *catalog.Stored) (lines []string) {
	for _, entry := range slices.AppendSeq(slices.Clone(stored.Unreadable), maps.Values(stored.Entries)) {
		lines = append(lines, fmt.Sprintf("%+v", *entry))
	}
	slices.Sort(lines)
	return append(lines, fmt.Sprint(stored.History))
}

// Whatever happens to the segments and to the index, the index and a refresh give what the manifests do.
func TestTheIndexNeverChangesTheAnswer(t *testing.T) {
	for seed := range uint64(2) {
		f, r := newFixture(t), rand.New(rand.NewPCG(seed, 0))
		p := catalog.Partition{Partition: fake.Partition}
		other := partition("orders", 1, 0)
		fake.StoreFillers(t, f.bucket, other, 0, rsm.MinIndexed)
		f.must(f.bucket.UpdateIndex(t.Context(), other, 0))
		pageOf := func(p segment.Partition) string {
			return fmt.Sprintf("tierd-index/v1/%s-%s/%d/%020d.json.zst", p.Topic, p.TopicID, p.Index, 0)
		}
		end := int64(catalog.RecentSegments + 40)
		all := fake.StoreFillers(t, f.bucket, p.Partition, 0, end-1)
		f.must(f.bucket.UpdateIndex(t.Context(), p.Partition, 0))
		refreshed, err := catalog.LoadIndexed(t.Context(), f.bucket, p, nil)
		f.must(err)

		var changed []segment.Range
		for step := range 24 {
			victim := all[r.IntN(len(all)/(1+r.IntN(5)))]
			stem := f.bucket.Name(victim)
			changed = append(changed, segment.Range{First: victim.StartOffset, Last: victim.StartOffset + r.Int64N(3)})
			switch r.IntN(10) {
			case 0:
				all = append(all, fake.StoreFillers(t, f.bucket, p.Partition, end, end+9)...)
				end += 10
			case 1:
				f.upload(p.Partition, victim.StartOffset, victim.StartOffset+2)
			case 2:
				f.must(f.bucket.Delete(t.Context(), victim))
			case 3:
				f.store.Set(stem+".log", nil)
			case 4:
				f.store.Set(stem+".rsm-manifest", []byte("{"))
			case 5:
				f.store.Set(pageOf(p.Partition), f.store.Objects()[pageOf(other)])
			case 6:
				if page := slices.Clone(f.store.Objects()[pageOf(p.Partition)]); page != nil {
					page[r.IntN(len(page))] ^= 1
					f.store.Set(pageOf(p.Partition), page)
				}
			default:
				f.must(f.bucket.UpdateIndex(t.Context(), p.Partition, victim.StartOffset))
			}
			if step%6 != 5 {
				continue
			}
			want, err := catalog.Load(t.Context(), f.bucket, p, nil)
			f.must(err)
			indexed, err := catalog.LoadIndexed(t.Context(), f.bucket, p, nil)
			f.must(err)
			before := describe(refreshed)
			var differs bool
			refreshed, differs, err = catalog.Refresh(t.Context(), f.bucket, p, refreshed, changed)
			f.must(err)
			changed = nil
			wanted := describe(want)
			if !slices.Equal(describe(indexed), wanted) {
				t.Fatalf("seed %d, step %d: the index changes the answer", seed, step)
			}
			if !slices.Equal(describe(refreshed), wanted) || differs == slices.Equal(before, wanted) {
				t.Fatalf("seed %d, step %d: a refresh gives another answer, or is wrong to say %t", seed, step, differs)
			}
		}
	}
}

func TestOnlyReadersOfRecordsUseTheIndex(t *testing.T) {
	f := newFixture(t)
	p := catalog.Partition{Partition: fake.Partition}
	all := fake.StoreFillers(t, f.bucket, p.Partition, 0, 19)
	f.must(f.bucket.UpdateIndex(t.Context(), p.Partition, 0))
	manifest := f.bucket.Name(all[5]) + ".rsm-manifest"
	f.store.Set(manifest, []byte(strings.Repeat("x", len(f.store.Objects()[manifest]))))

	stored, err := catalog.Load(t.Context(), f.bucket, p, nil)
	if err != nil || len(stored.Unreadable) != 1 {
		t.Errorf("Load has overlooked a rotten manifest: %v", err)
	}
	f.failGets(".rsm-manifest", errDown)
	stored, err = catalog.LoadFrom(t.Context(), f.bucket, p, 0)
	if err != nil || stored.Count() != 20 {
		t.Errorf("with only the index: %v", err)
	}
	f.failGets("tierd-index/", rsm.ErrDenied)
	stored, err = catalog.LoadFrom(t.Context(), f.bucket, p, 0)
	if err != nil || stored.Count() != 20 {
		t.Errorf("with no right to the index: %v", err)
	}
}
