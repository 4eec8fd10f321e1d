package chunkcache

import (
	"container/list"
	"crypto/sha256"
	"fmt"
	"time"
)

// A chunkKey names one chunk of one object.
type chunkKey [16]byte

func keyOf(o Object, chunk int) chunkKey {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", chunk, o.Size, o.Name))
	return chunkKey(sum[:16])
}

// A blockSet has a bit for each block of a chunk.
type blockSet uint16

func bit(block int) blockSet { return 1 << (block % blocksPerChunk) }

// An entry is a chunk, whole or in part. The table owns it and its file, and
// all fields below size are guarded by the cache's lock.
type entry struct {
	key    chunkKey
	owner  string
	tier   *tier
	path   string                  // of its file; empty if it is in memory
	blocks *[blocksPerChunk][]byte // if it is in memory
	size   int64                   // bytes reserved

	have      blockSet
	coming    []*span       // downloads under way
	changed   chan struct{} // closed when have or coming changes; nil if nobody waits
	pins      int           // readers and downloads; an entry with none may be evicted
	dropped   bool          // out of the table; its room is freed with the last pin
	kept      bool          // ristretto holds it
	unread    bool          // prefetched, and not yet read
	begun     bool          // a reader is in it, or may come back to its end
	lastBlock int           // last read, or -1
	lastUse   time.Time
	queue     *list.List
	place     *list.Element
}

func (e *entry) notify() {
	if e.changed != nil {
		close(e.changed)
		e.changed = nil
	}
}

// touch records a read, and reports whether it begins a new pass over the
// chunk. A Kafka broker reads each chunk in several overlapping pieces, and
// that must count as one use.
func (e *entry) touch(block int, endsObject, maybe bool) bool {
	newPass := e.lastBlock < 0 || block < e.lastBlock-1 && !maybe
	if e.begun = !endsObject; newPass || !maybe {
		e.lastBlock = block
	}
	e.markRead()
	return newPass
}

// passedAt is the block of a chunk at which a reader is surely done with the one before.
const passedAt = 6

func (e *entry) pass() {
	if e != nil && e.begun {
		e.begun = false
		e.requeue()
	}
}

func (e *entry) markRead() {
	if e.unread {
		e.unread = false
		e.tier.unreadBytes -= e.size
	}
}

// pin returns the chunk's entry, a new one if need be, or nil if there is no
// room. It is called with the lock held, and may release it for a while.
func (c *Cache) pin(o Object, chunk int, ahead bool) *entry {
	if len(o.Owner) > MaxOwner {
		return nil // Its file could not be made, and that would count against the disk.
	}
	key, size := keyOf(o, chunk), roomFor(fileSize(o, chunk))
	e := c.entries[key]
	if e != nil && e.size != size { // its file was cut or grown while we were stopped
		c.drop(e)
		e = c.entries[key]
	}
	if e == nil {
		t := c.reserve(size, ahead)
		if e = c.entries[key]; t != nil && e != nil { // another caller was quicker
			t.used -= size
		} else if t != nil {
			e = c.add(key, o.Owner, t, size, ahead)
		}
	}
	if e != nil {
		e.pins++
		e.requeue()
	}
	return e
}

func (c *Cache) add(key chunkKey, owner string, t *tier, size int64, ahead bool) *entry {
	e := &entry{key: key, owner: owner, tier: t, size: size, unread: ahead, lastBlock: -1}
	if t == c.disk {
		e.path = c.newPath(key, owner)
	} else {
		e.blocks = new([blocksPerChunk][]byte)
	}
	if ahead {
		t.unreadBytes += size
	}
	c.insert(e)
	return e
}

// unpin is called with the lock held, and may release it for a while.
func (c *Cache) unpin(e *entry) {
	e.pins--
	e.lastUse = time.Now()
	switch {
	case e.pins > 0:
	case e.dropped:
		c.free(e)
	case e.have == 0: // its download failed
		c.drop(e)
	default:
		e.requeue()
	}
}

// drop takes e out of the table. It is called with the lock held, and may
// release it for a while.
func (c *Cache) drop(e *entry) {
	if e.dropped {
		return
	}
	c.remove(e)
	e.dropped = true
	e.markRead()
	e.requeue()
	if e.pins == 0 {
		c.free(e)
	}
}

// free gives back e's room, but only once its file is gone: the limit is hard.
func (c *Cache) free(e *entry) {
	if e.blocks != nil {
		clear(e.blocks[:]) // ristretto may still point to e
	} else {
		c.mu.Unlock()
		err := e.removeFile()
		c.mu.Lock()
		if err != nil {
			c.diskFailed(err)
			e.tier.stuck = append(e.tier.stuck, e)
			return
		}
	}
	e.tier.used -= e.size
}
