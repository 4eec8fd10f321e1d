package chunkcache

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
)

// chunkEnd returns the number of the block after the last one of block's chunk.
func chunkEnd(o Object, block int) int {
	return min(o.Blocks(), (block/blocksPerChunk+1)*blocksPerChunk)
}

// await returns once e has the block. It is called with the lock held, and
// releases it while it waits.
func (c *Cache) await(ctx context.Context, e *entry, o Object, block int) error {
	for !e.have.contains(block) {
		if e.dropped {
			return errNotStored
		}
		if e.needsDownload(block) {
			c.startRead(e, o, block)
		}
		if e.changed == nil {
			e.changed = make(chan struct{})
		}
		s := e.spanOf(block)
		changed := e.changed
		s.run.join()
		c.mu.Unlock()
		var err error
		select {
		case <-changed:
		case <-ctx.Done():
			err = fmt.Errorf("wait for %s: %w", o.Name, context.Cause(ctx))
		}
		c.mu.Lock()
		s.run.leave()
		if err != nil {
			return err
		}
		if s.err != nil && s.pending.contains(block) {
			return s.err
		}
	}
	return nil
}

// startRead begins to download a block for a reader, with the missing ones that follow it in its chunk. The lock is held.
func (c *Cache) startRead(e *entry, o Object, block int) {
	r := newRun(o, block)
	end := min(chunkEnd(o, block), block+c.pacer.maxBlocks)
	for r.end < end && e.needsDownload(r.end) {
		r.extend(e)
	}
	c.busy.Go(func() {
		err := c.readSlots.Acquire(c.ctx, 1)
		if err == nil {
			err = c.fill(r)
			c.readSlots.Release(1)
		}
		c.finish(r, err)
	})
}

// Prefetch begins to download the blocks of o from first up to, but not
// including, end, with one download for each stretch that is missing. It never
// waits: it returns the block at which it ran out of room or of downloads.
func (c *Cache) Prefetch(o Object, first, end int) int {
	if !c.enter() {
		return first
	}
	defer c.busy.Done()
	c.mu.Lock()
	defer c.mu.Unlock()

	// r grows, also across chunks, until it meets a block that needs no download.
	var r *run
	flush := func() {
		if r != nil {
			c.startPrefetch(r)
		}
		r = nil
	}
	defer flush()
	block := max(first, 0)
	end = min(end, o.Blocks())
	for block < end {
		e := c.pin(o, block/blocksPerChunk, forPrefetch)
		if e == nil {
			return block
		}
		stop := min(end, chunkEnd(o, block))
		for ; block < stop; block++ {
			if !e.needsDownload(block) {
				flush()
				continue
			}
			if r == nil {
				if !c.prefetchSlots.TryAcquire(1) {
					break
				}
				r = newRun(o, block)
			}
			r.extend(e)
		}
		c.unpin(e)
		if block < stop {
			break
		}
	}
	return block
}

// startPrefetch begins to download r, for which the caller has taken one of c.prefetchSlots.
func (c *Cache) startPrefetch(r *run) {
	c.busy.Go(func() {
		err := c.fill(r)
		c.prefetchSlots.Release(1)
		c.finish(r, err)
		select {
		case c.prefetchEnded <- struct{}{}:
		default: // An earlier signal is still there.
		}
	})
}

// PrefetchEnded gives a signal after one or more downloads of [Cache.Prefetch] have ended. It is for one receiver,
// who may then go on with what Prefetch had no downloads for.
func (c *Cache) PrefetchEnded() <-chan struct{} { return c.prefetchEnded }

// takeTurn waits for one of c.turns, and reports whether it took one. A run that a reader waits for needs none.
func (c *Cache) takeTurn(r *run) bool {
	for !r.wanted() {
		select {
		case c.turns <- struct{}{}:
			return true
		case <-r.joined: // The loop looks again whether that reader still waits.
		}
	}
	return false
}

// fill downloads r, and lets readers have each block as it arrives.
func (c *Cache) fill(r *run) error {
	var w writer
	defer w.close()
	return c.download(c.ctx, r.object, r.first, r.end, r.wanted, func(block int, content []byte) error {
		tookTurn := c.takeTurn(r)
		if tookTurn {
			defer func() { <-c.turns }()
		}
		return c.store(&w, r, block, content)
	})
}

// store keeps one block of r, and wakes the readers that wait for it.
func (c *Cache) store(w *writer, r *run, block int, content []byte) error {
	s := r.spans[block/blocksPerChunk-r.first/blocksPerChunk]
	e := s.entry
	var err error
	if e.inMemory() {
		e.blocks[block%blocksPerChunk] = bytes.Clone(content)
	} else {
		err = w.writeBlock(e, r.object, block, content)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.diskFailed(err)
		c.drop(e)
		return errNotStored
	}
	if !e.inMemory() {
		c.diskWorked()
	}
	e.have |= bit(block)
	s.pending &^= bit(block)
	e.notify()
	return nil
}

// finish tells the readers of r how it ended, and unpins its chunks.
func (c *Cache) finish(r *run, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range r.spans {
		e := s.entry
		s.err = err
		e.coming = slices.DeleteFunc(e.coming, func(other *span) bool { return other == s })
		e.notify()
		c.unpin(e)
	}
}

// download passes the blocks of o from first up to, but not including, end to use. It splits them into
// requests that fit the rate limit, and fails if o.Download gives other blocks than it was asked for.
func (c *Cache) download(
	ctx context.Context, o Object, first, end int, wanted func() bool, use func(block int, content []byte) error,
) error {
	next := first
	for next < end {
		requestEnd := min(end, next+c.pacer.maxBlocks)
		if err := c.pacer.wait(ctx, requestEnd-next, wanted); err != nil {
			return err
		}
		err := o.Download(ctx, next, requestEnd, func(content []byte) error {
			if next == requestEnd || len(content) != o.blockSize(next) {
				return fmt.Errorf("the download of %s gave %d bytes for block %d", o.Name, len(content), next)
			}
			next++
			return use(next-1, content)
		})
		if err != nil {
			return err
		}
		if next < requestEnd {
			return fmt.Errorf("download of %s: %w", o.Name, io.ErrUnexpectedEOF)
		}
	}
	return nil
}
