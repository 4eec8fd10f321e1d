package records_test

import (
	"testing"
	"time"

	"github.com/tierd/tierd/internal/bucket/records"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
)

// The index lacks the most segments that a daemon lets it.
func TestALookupByTimeTakesFewReads(t *testing.T) {
	for _, segments := range []int64{50, 500} {
		f := newFixture(t)
		wanted := segments - rsm.MinIndexed
		fake.StoreFillers(t, f.bucket, fake.Partition, 0, wanted-1)
		f.must(fake.NewTimedSegment(t, wanted, 0, 5000).Upload(t.Context(), f.bucket))
		f.must(f.bucket.UpdateIndex(t.Context(), fake.Partition, 0))
		fake.StoreFillers(t, f.bucket, fake.Partition, wanted+1, segments-1)

		calls := f.store.Record()
		f.expect("a time", f.read(records.Query{At: time.UnixMilli(4000), Uncommitted: true}, 0, 1), "", wanted)
		// A partition of 10,000 segments has four more pages and a descriptor, and may take 20.
		if got := calls.Take(); got.Count("Get") > 15 {
			t.Errorf("with %d segments, it took %q", segments, got)
		}
	}
}
