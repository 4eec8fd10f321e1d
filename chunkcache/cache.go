// Package chunkcache keeps chunks of immutable remote objects on disk, within
// a hard limit, and across restarts.
//
// The cache is never the reason that a read is wrong or fails. Each block is
// checked as it is read, and any mismatch is a miss. While the disk is unusable
// chunks go to a little memory, and when that is taken a read goes straight to
// the source.
package chunkcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	"golang.org/x/sync/semaphore"
)

const (
	// BlockSize is the unit that is checked and read. A reader waits only for
	// its own block, not for the chunk around it.
	BlockSize = 256 << 10
	// ChunkSize is the unit that is kept and evicted.
	ChunkSize = blocksPerChunk * BlockSize

	blocksPerChunk   = 16
	spareMemory      = 48 << 20
	defaultDownloads = 32
	readAttempts     = 3
)

// Options configure a [Cache].
type Options struct {
	// Dir holds the chunks, and may hold other files, which are left alone.
	// If it is empty, chunks are kept in memory.
	Dir string
	// Limit is the most bytes that chunks may take.
	Limit int64
	// MaxIdle, if set, drops chunks that have not been read for so long.
	MaxIdle time.Duration
	// Downloads bounds the downloads that readers wait for, and half as many
	// more may run ahead of them. The default is 32.
	Downloads int
	// Rate limits all downloads together, in bytes per second. Blocks that a
	// reader waits for go first. 0 is no limit.
	Rate int64
	// Logger is told when the disk fails and recovers. The default is slog's.
	Logger *slog.Logger
}

// An Object is something to read through the cache. Its content must be the
// same whenever its Name and Size are.
type Object struct {
	Name string
	Size int64
	// Owner is up to [MaxOwner] bytes of the caller's, by which it finds and drops
	// the object's chunks, also after a restart. Several objects may share one.
	Owner string
	// Download passes the blocks from first up to, but not including, end to
	// use, in order. It must end by itself when the source falls silent.
	Download func(ctx context.Context, first, end int, use func(block []byte) error) error
}

// Blocks is the number of blocks in o. Only the last may be short.
func (o Object) Blocks() int { return int((o.Size + BlockSize - 1) / BlockSize) }

func (o Object) blockSize(block int) int { return int(min(BlockSize, o.Size-int64(block)*BlockSize)) }

// A Cache is safe for concurrent use.
type Cache struct {
	dir string
	log *slog.Logger

	ctx              context.Context // of downloads, which outlive the reads that begin them
	stop             context.CancelFunc
	busy             sync.WaitGroup
	wanted, prefetch *semaphore.Weighted
	turns            chan struct{} // to store a block that nobody waits for, so that half the cores are left to readers
	pacer            pacer
	policy           *ristretto.Cache[uint64, *entry]

	mu           sync.Mutex
	entries      map[chunkKey]*entry
	owned        map[string]map[*entry]struct{} // The same entries are here by their owner.
	disk, memory *tier
	lock         *os.File  // of dir, once its files have been adopted
	diskRetry    time.Time // if set, the disk has failed, and is next tried then
}

// Open returns a cache with the chunks that it finds in o.Dir. A folder that
// cannot be used is logged and tried again later; it is not an error.
func Open(o Options) (*Cache, error) {
	if o.Limit <= 0 {
		return nil, fmt.Errorf("cache limit %d: use a positive number of bytes", o.Limit)
	}
	downloads := int64(cmp.Or(o.Downloads, defaultDownloads))
	c := &Cache{
		dir: o.Dir, log: cmp.Or(o.Logger, slog.Default()), entries: map[chunkKey]*entry{}, owned: map[string]map[*entry]struct{}{},
		wanted: semaphore.NewWeighted(downloads), prefetch: semaphore.NewWeighted(max(1, downloads/2)),
		memory: &tier{limit: o.Limit}, pacer: newPacer(o.Rate), turns: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
	}
	if o.Dir != "" {
		c.disk, c.memory.limit = &tier{limit: o.Limit}, spareMemory
	}
	var err error
	if c.policy, err = c.newPolicy(cmp.Or(c.disk, c.memory)); err != nil {
		return nil, err
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.mu.Lock()
	c.diskUsable()
	c.mu.Unlock()
	if o.MaxIdle > 0 {
		c.busy.Go(func() { c.expire(o.MaxIdle) })
	}
	return c, nil
}

// Close ends all downloads and waits for them. The chunks stay on disk.
func (c *Cache) Close() error {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.busy.Wait()
	c.policy.Close()
	if c.lock != nil {
		return c.lock.Close()
	}
	return nil
}

// enter registers a call, unless the cache is closed. The caller ends it with c.busy.Done.
func (c *Cache) enter() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.busy.Add(1)
	return true
}

// Has reports whether a block of o can be read with no download.
func (c *Cache) Has(o Object, block int) bool {
	key := keyOf(o, block/blocksPerChunk)
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	return e != nil && e.have&bit(block) != 0
}

// Usage returns the bytes that chunks take, and how many may have been prefetched and not yet read.
func (c *Cache) Usage() (used, prefetchLimit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := cmp.Or(c.disk, c.memory)
	return t.used, t.window() / 2
}

// errNotStored means that a block could not be kept. Its source is not at fault.
var errNotStored = errors.New("the cache could not store the block")

// AppendBlock appends one block of o to dst. On a miss it downloads the rest
// of the block's chunk too, and that goes on if ctx ends. Concurrent readers
// share a download, and its error.
func (c *Cache) AppendBlock(ctx context.Context, dst []byte, o Object, block int) ([]byte, error) {
	if block < 0 || block >= o.Blocks() {
		return dst, fmt.Errorf("block %d is outside %s, which has %d bytes", block, o.Name, o.Size)
	}
	if len(o.Owner) > MaxOwner {
		return dst, fmt.Errorf("the owner of %s has %d bytes; use at most %d", o.Name, len(o.Owner), MaxOwner)
	}
	if !c.enter() {
		return dst, fmt.Errorf("read %s: %w", o.Name, os.ErrClosed)
	}
	defer c.busy.Done()
	for range readAttempts {
		if out, err := c.appendCached(ctx, dst, o, block); !errors.Is(err, errNotStored) {
			return out, err
		}
	}
	err := c.download(ctx, o, block, block+1, func() bool { return true }, func(_ int, p []byte) error {
		dst = append(dst, p...)
		return nil
	})
	return dst, err
}

func (c *Cache) appendCached(ctx context.Context, dst []byte, o Object, block int) ([]byte, error) {
	err := c.visit(ctx, o, block, false, func(e *entry) (err error) {
		switch dst, err = e.appendBlock(dst, o, block); {
		case err == nil:
			return nil
		case errors.Is(err, os.ErrNotExist):
			c.dropVanished()
		default:
			c.recheck(e, o, block)
		}
		return errNotStored
	})
	return dst, err
}

// visit calls use once the chunk has the block. maybe says that the reader may not come that far.
func (c *Cache) visit(ctx context.Context, o Object, block int, maybe bool, use func(*entry) error) error {
	c.mu.Lock()
	e := c.pin(o, block/blocksPerChunk, false)
	if e == nil {
		c.mu.Unlock()
		return errNotStored
	}
	newPass := e.touch(block%blocksPerChunk, block == o.Blocks()-1, maybe)
	if block%blocksPerChunk >= passedAt && block > blocksPerChunk && !maybe {
		c.entries[keyOf(o, block/blocksPerChunk-1)].pass()
	}
	err := c.await(ctx, e, o, block)
	c.mu.Unlock()

	if newPass {
		c.offer(e)
	}
	if err == nil {
		err = use(e)
	}
	c.mu.Lock()
	c.unpin(e)
	c.mu.Unlock()
	return err
}

// recheck finds out which blocks of a chunk are sound, after one was not, so
// that the others that are bad come again in one download.
func (c *Cache) recheck(e *entry, o Object, block int) {
	first := block - block%blocksPerChunk
	bad := bit(block)
	var buf []byte
	for i := first; i < min(first+blocksPerChunk, o.Blocks()); i++ {
		var err error
		if buf, err = e.appendBlock(buf[:0], o, i); err != nil {
			bad |= bit(i)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.have &^= bad
}

// Forget drops the chunks that hold the blocks of o from first up to, but not
// including, end. It is for a caller that finds that a download gave bad bytes.
func (c *Cache) Forget(o Object, first, end int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for block := first; block < min(end, o.Blocks()); block = chunkEnd(o, block) {
		if e := c.entries[keyOf(o, block/blocksPerChunk)]; e != nil {
			c.drop(e)
		}
	}
}
