package fetch

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/tierd/tierd/segment"
)

const (
	// maxDamagePause is the longest time for which damage is believed without asking the store again.
	maxDamagePause = 30 * time.Second
	// damageTTL is how long damage that no reader has met again is remembered.
	damageTTL = 4 * maxDamagePause
)

// manifestAndIndexes is the block of a place that stands for those two objects.
const manifestAndIndexes = -1

// A place is where a reader may meet damage.
type place struct {
	segment segment.ID
	block   int
}

type damage struct {
	first, last time.Time
	err         error
}

// damageMemory keeps a consumer that waits at damage, and asks again at once, from passing each of its fetches on to the store.
// The pause is half of the time for which the damage has lasted, so a store that was wrong for a moment is soon asked again.
type damageMemory struct {
	mu     sync.Mutex
	places map[place]damage
	pruned time.Time
}

// recall returns the damage at a place, unless it is time to ask the store again.
func (m *damageMemory) recall(at place) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	d := m.places[at]
	if d.err == nil || time.Since(d.last) >= min(d.last.Sub(d.first)/2, maxDamagePause) {
		return nil
	}
	return d.err
}

func (m *damageMemory) isRemembered(at place) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.places[at].err != nil
}

// note takes the outcome of a read at a place. It ignores a failure that is no damage.
func (m *damageMemory) note(at place, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		delete(m.places, at)
	}
	if !IsDamage(err) {
		return
	}
	now := time.Now()
	if now.Sub(m.pruned) > damageTTL {
		m.pruned = now
		maps.DeleteFunc(m.places, func(_ place, d damage) bool { return now.Sub(d.last) > damageTTL })
	}
	d := m.places[at]
	if now.Sub(d.last) > damageTTL {
		d.first = now
	}
	d.last = now
	d.err = err
	if m.places == nil {
		m.places = map[place]damage{}
	}
	m.places[at] = d
}

// A download passes the blocks of a log's object from first up to end to use.
type download = func(ctx context.Context, first, end int, use func(block []byte) error) error

// guard returns a download that ends at remembered damage, and that notes any which it meets.
// With forgets, a block that arrives counts as sound. Otherwise its batches may still fail their CRCs.
func (m *damageMemory) guard(id segment.ID, forgets bool, next download) download {
	return func(ctx context.Context, first, end int, use func([]byte) error) error {
		sound := first
		var known error
		for ; sound < end; sound++ {
			known = m.recall(place{id, sound})
			if known != nil {
				break
			}
		}
		if sound == first {
			return known
		}
		block := first
		err := next(ctx, first, sound, func(data []byte) error {
			if forgets {
				m.note(place{id, block}, nil)
			}
			block++
			return use(data)
		})
		if err != nil {
			m.note(place{id, block}, err)
			return err
		}
		return known
	}
}
