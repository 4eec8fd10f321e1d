package backup

import (
	"maps"
	"slices"
	"testing"

	"github.com/tierd/tierd/segment"
)

func TestAHoldKeepsWhatOnlyTheBackupHas(t *testing.T) {
	for name, remove := range map[string]func(*world, *topic){
		"deleted records": func(_ *world, orders *topic) { orders.deleteBefore(5) },
		"a deleted topic": (*world).deleteTopic,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d, orders := w.withOrders()
				hasFirstRecords := func() bool {
					var offsets []segment.Range
					for _, s := range w.stored(orders) {
						offsets = append(offsets, s.Range)
					}
					offsets = segment.Union(offsets)
					return len(offsets) > 0 && offsets[0].First == 0 && offsets[0].Last >= 4
				}
				must(w, d.Metadata.Hold(w.Context(), orders.id.TopicID))
				remove(w, orders)
				w.wait(3 * pastGrace)
				if !hasFirstRecords() || listed(w.newestPoint(), orders) == nil {
					w.Fatalf("under the hold, the backup has %v", w.stored(orders))
				}
				must(w, d.Metadata.LiftHold(w.Context(), orders.id.TopicID))
				w.wait(2 * pastGrace)
				if hasFirstRecords() {
					w.Errorf("after the hold, the backup still has %v", w.stored(orders))
				}
			})
		})
	}
}

func TestTheBackupRestsUnderAPauseAndThenCatchesUp(t *testing.T) {
	inWorld(t, func(w *world) {
		d, orders := w.withOrders()
		must(w, d.Metadata.Pause(w.Context()))
		w.wait(segmentAge)
		before := slices.Sorted(maps.Keys(w.objects("")))
		orders.produce(3)
		w.wait(pastGrace)
		if after := slices.Sorted(maps.Keys(w.objects(""))); !slices.Equal(after, before) {
			w.Errorf("under the pause, %q have become %q", before, after)
		}
		_, err := d.Metadata.Resume(w.Context())
		must(w, err)
		w.wait(segmentAge)
		w.expect(w.restore(orders, newest), orders.table())
	})
}
