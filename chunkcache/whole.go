package chunkcache

// Put keeps content, which is all of o, as far as there is room. It is for an object
// that the caller has downloaded itself, so o needs no Download.
func (c *Cache) Put(o Object, content []byte) {
	if !c.enter() {
		return
	}
	defer c.busy.Done()
	c.Forget(o, 0, o.Blocks()) // What the cache has of o may be damaged.
	var w writer
	defer w.close()
	for block := range o.Blocks() {
		r := c.claim(o, block)
		if r == nil {
			continue
		}
		err := c.store(&w, r, block, content[block*BlockSize:][:o.blockSize(block)])
		c.finish(r, err)
		if err != nil {
			return
		}
	}
}

// claim returns a run of one block, or nil if the cache has that block, will have it, or has no room for it.
func (c *Cache) claim(o Object, block int) (r *run) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.pin(o, block/blocksPerChunk, forRead)
	if e == nil {
		return nil
	}
	if e.needsDownload(block) {
		r = newRun(o, block)
		r.extend(e)
	}
	c.unpin(e)
	return r
}

// Get returns all of o, if the cache has all of it and it is sound. It downloads nothing.
func (c *Cache) Get(o Object) (content []byte, ok bool) {
	if !c.enter() {
		return nil, false
	}
	defer c.busy.Done()
	for block := range o.Blocks() {
		e := c.pinBlock(o, block)
		if e == nil {
			return nil, false
		}
		if content == nil {
			content = make([]byte, 0, o.Size)
		}
		var err error
		content, err = e.appendBlock(content, o, block)
		c.mu.Lock()
		if err != nil {
			c.drop(e)
		}
		c.unpin(e)
		c.mu.Unlock()
		if err != nil {
			return nil, false
		}
	}
	return content, true
}

// pinBlock pins the chunk that has a block, or returns nil if none has.
func (c *Cache) pinBlock(o Object, block int) *entry {
	key := keyOf(o, block/blocksPerChunk)
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	if e == nil || !e.have.contains(block) {
		return nil
	}
	e.pins++
	e.requeue()
	return e
}
