package migrate

import (
	"errors"
	"testing"

	"github.com/tierd/tierd/internal/catalog"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func TestWhatBecomesOfADamagedSegment(t *testing.T) {
	finished := func(id byte, first, last int64) segment.Metadata {
		return segment.Metadata{
			ID: segment.ID{UUID: segment.UUID{id}}, StartOffset: first, EndOffset: last, State: segment.CopyFinished, Epochs: []segment.Epoch{{Start: first}},
		}
	}
	sound, tiered := finished(1, 0, 9), segment.Range{First: 0, Last: 19}
	for name, c := range map[string]struct {
		damaged segment.Metadata
		want    segment.State
		refused bool
	}{
		"a sound one covers it":   {damaged: finished(2, 5, 9), want: segment.DeleteStarted},
		"it is the only copy":     {damaged: finished(2, 5, 19), want: segment.CopyFinished},
		"the leader still has it": {damaged: finished(2, 20, 29), refused: true},
	} {
		stored := &catalog.Stored{
			Entries: map[segment.UUID]*catalog.Entry{sound.ID.UUID: {Metadata: sound}, c.damaged.ID.UUID: {Metadata: c.damaged, Damage: rsm.ErrNoObject}},
			History: segment.History{Segments: []segment.Metadata{sound}},
		}
		all, err := sortOutDamage(stored, []segment.Metadata{sound, c.damaged}, tiered)
		if errors.Is(err, rsm.ErrNoObject) != c.refused {
			t.Errorf("%s: %v", name, err)
		}
		if err == nil && (all[0].State != segment.CopyFinished || all[1].State != c.want) {
			t.Errorf("%s: the states are %d and %d", name, all[0].State, all[1].State)
		}
	}
}
