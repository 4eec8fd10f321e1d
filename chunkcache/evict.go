package chunkcache

import (
	"container/list"
	"encoding/binary"
	"time"

	"github.com/dgraph-io/ristretto/v2"
)

// unreadPatience is how long a chunk that is prefetched or half read waits for its reader.
const unreadPatience = 30 * time.Second

// A tier is room for chunks: the disk, or memory. Its entries that are not
// pinned wait in four queues, least recently used first.
//
// Ristretto only advises on which are worth keeping. It must not own the files:
// it would refuse most prefetched chunks before their first read, let the disk
// overflow while its callbacks lag, and empty the cache on Close.
type tier struct {
	limit, used                int64
	loose, kept, begun, unread list.List
	unreadBytes                int64
	stuck                      []*entry // dropped, but their files could not be removed
}

// window is the room that ristretto may not fill, so that streams can pass
// through the cache without pushing out what is hot.
func (t *tier) window() int64 { return min(t.limit/2, 1<<30) }

// requeue puts e at the end of the queue that its state calls for.
func (e *entry) requeue() {
	if e.queue != nil {
		e.queue.Remove(e.place)
	}
	switch {
	case e.pins > 0 || e.dropped:
		e.queue = nil
		return
	case e.unread:
		e.queue = &e.tier.unread
	case e.begun:
		e.queue = &e.tier.begun
	case e.kept:
		e.queue = &e.tier.kept
	default:
		e.queue = &e.tier.loose
	}
	e.place = e.queue.PushBack(e)
}

func oldest(queues ...*list.List) *entry {
	for _, q := range queues {
		if q.Len() > 0 {
			return q.Front().Value.(*entry)
		}
	}
	return nil
}

// reserve finds room for size bytes, and returns where, or nil. It never waits
// for a reader. It is called with the lock held, and may release it for a while.
func (c *Cache) reserve(size int64, ahead bool) *tier {
	if c.diskUsable() {
		if c.makeRoom(c.disk, size, ahead) {
			return c.disk
		} else if ahead {
			return nil
		}
	}
	if c.makeRoom(c.memory, size, ahead) {
		return c.memory
	}
	return nil
}

func (c *Cache) makeRoom(t *tier, size int64, ahead bool) bool {
	for e := oldest(&t.unread); e != nil && time.Since(e.lastUse) > unreadPatience; e = oldest(&t.unread) {
		e.markRead()
		e.requeue()
	}
	for e := oldest(&t.begun); e != nil && time.Since(e.lastUse) > unreadPatience; e = oldest(&t.begun) {
		e.pass()
	}
	if size > t.limit || ahead && t.unreadBytes+size > t.window()/2 {
		return false
	}
	for t.used+size > t.limit {
		victim := t.victim(ahead)
		if victim == nil || t == c.disk && !c.diskUsable() {
			return false
		}
		c.drop(victim)
	}
	t.used += size
	return true
}

// victim spares the chunks that readers are in, unless seeks have left them
// there: then they have been idle for longer than any that is worth keeping.
func (t *tier) victim(ahead bool) *entry {
	victim := oldest(&t.loose, &t.kept)
	if begun := oldest(&t.begun); victim != nil && victim.kept && begun != nil && begun.lastUse.Before(victim.lastUse) {
		return begun
	}
	if victim == nil && !ahead {
		victim = oldest(&t.unread, &t.begun)
	}
	return victim
}

func (c *Cache) newPolicy(t *tier) (*ristretto.Cache[uint64, *entry], error) {
	return ristretto.NewCache(&ristretto.Config[uint64, *entry]{
		NumCounters:        min(max(t.limit/ChunkSize, 1<<10), 1<<18) * 10,
		MaxCost:            t.limit - t.window(),
		BufferItems:        1, // reads are few: count each at once
		IgnoreInternalCost: true,
		OnExit: func(e *entry) {
			if e != nil {
				c.setKept(e, false)
			}
		},
	})
}

// offer tells ristretto of a use of e. It is called without the lock.
func (c *Cache) offer(e *entry) {
	key := binary.BigEndian.Uint64(e.key[:])
	if held, _ := c.policy.Get(key); held == e || !c.setKept(e, true) {
		return
	}
	if !c.policy.Set(key, e, e.size) {
		c.setKept(e, false)
	}
}

// setKept reports whether that changed anything.
func (c *Cache) setKept(e *entry, kept bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.kept == kept {
		return false
	}
	e.kept = kept
	e.requeue()
	return true
}

// expire drops idle chunks until the cache is closed.
func (c *Cache) expire(maxIdle time.Duration) {
	tick := time.Tick(max(maxIdle/4, time.Second))
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-tick:
		}
		c.mu.Lock()
		for _, e := range c.entries {
			if e.pins == 0 && time.Since(e.lastUse) > maxIdle {
				c.drop(e)
			}
		}
		c.mu.Unlock()
	}
}
