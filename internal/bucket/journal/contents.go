package journal

import (
	"context"
	"errors"
	"iter"
	"maps"
	"sync"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
)

// maxRemembered is how many stretches a [Tables] keeps, which take about 3 MiB.
const maxRemembered = 20_000

// Contents are what a journal object holds. They must not be changed.
type Contents struct {
	*Object
	// Stretches is empty if the object has been deleted since it was listed, or has Damage.
	Stretches map[Key][]Stretch
	// Damage is why the object cannot be read, until an operator does something.
	Damage error
}

// Tables reads the tables of contents of one backup's journal. It remembers a bounded number, as no object is ever
// overwritten. That is enough where objects are many because records are, and then saves most of the requests.
// It is safe for concurrent use.
type Tables struct {
	backup rsm.Backup

	mu         sync.Mutex
	remembered map[string]Contents
	stretches  int
}

// NewTables makes no request.
func NewTables(b rsm.Backup) *Tables { return &Tables{backup: b, remembered: map[string]Contents{}} }

// Read yields the contents of the wanted journal objects of a window, the oldest first, or ends with an error that may pass.
func (t *Tables) Read(ctx context.Context, w Window, isWanted func(*Object) bool) iter.Seq2[Contents, error] {
	wanted := func(yield func(*Object, error) bool) {
		listed := map[string]bool{}
		for o, err := range ListJournal(ctx, t.backup, w) {
			if err == nil {
				listed[o.Key] = true
			}
			if (err != nil || isWanted(o)) && !yield(o, err) {
				return
			}
		}
		if w == (Window{}) {
			t.keepOnly(listed)
		}
	}
	return ordered.Map(ctx, wanted, parallelReads, t.read)
}

func (t *Tables) read(ctx context.Context, o *Object) (Contents, error) {
	t.mu.Lock()
	c, isRemembered := t.remembered[o.Key]
	t.mu.Unlock()
	if isRemembered && c.Size == o.Size {
		return c, nil
	}
	c, err := readContents(ctx, t.backup, o)
	switch {
	case err == nil:
		t.remember(c)
	case errors.Is(err, rsm.ErrNoObject):
		return c, nil
	case fetch.IsDamage(err):
		c.Damage = err
		return c, nil
	}
	return c, err
}

func (t *Tables) remember(c Contents) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stretches+len(c.Stretches) <= maxRemembered {
		t.stretches += len(c.Stretches) - len(t.remembered[c.Key].Stretches)
		t.remembered[c.Key] = c
	}
}

func (t *Tables) keepOnly(listed map[string]bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.remembered, func(name string, c Contents) bool {
		if !listed[name] {
			t.stretches -= len(c.Stretches)
		}
		return !listed[name]
	})
}

func readContents(ctx context.Context, b rsm.Backup, o *Object) (Contents, error) {
	c := Contents{Object: o}
	framed, data, err := b.Open(ctx, o.Object)
	if err != nil {
		return c, err
	}
	var stored contentsJSON
	if err := decode(b, o.Key, data, &stored, &stored.Version); err != nil {
		return c, err
	}
	o.framed = framed
	c.Stretches = map[Key][]Stretch{}
	for _, s := range stored.Stretches {
		s.object = o
		s.extent = s.Frames
		c.Stretches[s.Key] = append(c.Stretches[s.Key], s.Stretch)
	}
	return c, nil
}
