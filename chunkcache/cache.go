// Package chunkcache keeps chunks of immutable remote objects on disk, within
// a hard limit, and across restarts.
//
// The cache is never the reason that a read is wrong or fails. Each block is
// checked as it is read, and any mismatch is a miss. While the disk is unusable
// chunks go to a little memory, and when that is taken a read goes straight to
// the source.
//
// An object is cut into chunks, which are kept and evicted, and a chunk into blocks, which are checked and read.
// One mutex, "the lock" in the comments here, guards the table of chunks and the room that they take.
package chunkcache

import (
	"cmp"
	"context"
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
	defaultDownloads = 32
	// spareMemory is the room for chunks that the disk cannot take.
	spareMemory = 48 << 20
	// readAttempts is how often a read goes through the cache, before it goes straight to the source.
	readAttempts = 3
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
	// Owner is a label of up to [MaxOwner] bytes, by which the caller finds and drops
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

	// ctx is the context of downloads, which outlive the reads that begin them. Close ends it.
	ctx  context.Context
	stop context.CancelFunc
	// busy counts the calls and goroutines that Close waits for.
	busy sync.WaitGroup
	// readSlots bounds the downloads that readers begin, and prefetchSlots those that Prefetch begins.
	readSlots, prefetchSlots *semaphore.Weighted
	// prefetchEnded holds a signal once one of prefetchSlots has become free.
	prefetchEnded chan struct{}
	// turns bounds how many blocks that nobody waits for are stored at once, so that half the cores are left to readers.
	turns  chan struct{}
	pacer  pacer
	policy *ristretto.Cache[uint64, *entry]

	mu      sync.Mutex
	entries map[chunkKey]*entry
	// owned has the same entries, by their owner.
	owned map[string]map[*entry]struct{}
	// disk is nil if the cache has no folder.
	disk, memory *tier
	// lockedDir holds the file lock on dir. It is nil until the files there have been adopted.
	lockedDir *os.File
	// diskRetry is when a disk that has failed is next tried. It is zero while the disk works.
	diskRetry time.Time
}

// Open returns a cache with the chunks that it finds in o.Dir. A folder that
// cannot be used is logged and tried again later; it is not an error.
func Open(o Options) (*Cache, error) {
	if o.Limit <= 0 {
		return nil, fmt.Errorf("cache limit %d: use a positive number of bytes", o.Limit)
	}
	downloads := int64(cmp.Or(o.Downloads, defaultDownloads))
	c := &Cache{
		dir:           o.Dir,
		log:           cmp.Or(o.Logger, slog.Default()),
		readSlots:     semaphore.NewWeighted(downloads),
		prefetchSlots: semaphore.NewWeighted(max(1, downloads/2)),
		prefetchEnded: make(chan struct{}, 1),
		turns:         make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		pacer:         newPacer(o.Rate),
		entries:       map[chunkKey]*entry{},
		owned:         map[string]map[*entry]struct{}{},
		memory:        &tier{limit: o.Limit},
	}
	if o.Dir != "" {
		c.disk = &tier{limit: o.Limit}
		c.memory.limit = spareMemory
	}
	policy, err := c.newPolicy(c.mainTier())
	if err != nil {
		return nil, err
	}
	c.policy = policy
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.mu.Lock()
	c.prepareDisk()
	c.mu.Unlock()
	if o.MaxIdle > 0 {
		c.busy.Go(func() { c.expire(o.MaxIdle) })
	}
	return c, nil
}

// mainTier returns the tier to which [Options.Limit] applies.
func (c *Cache) mainTier() *tier {
	if c.disk != nil {
		return c.disk
	}
	return c.memory
}

// Close ends all downloads and waits for them. The chunks stay on disk.
func (c *Cache) Close() error {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.busy.Wait()
	c.policy.Close()
	if c.lockedDir != nil {
		return c.lockedDir.Close()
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
	return e != nil && e.have.contains(block)
}

// Usage returns the bytes that chunks take, and how many may have been prefetched and not yet read.
func (c *Cache) Usage() (used, prefetchLimit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.mainTier()
	return t.used, t.prefetchLimit()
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
