package fetch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// A reader counts as sequential once it has come this far. One fetch, of
	// 1 MiB by default, proves nothing.
	sequentialBytes = 3 << 19
	// The next read of a stream may start a little before the last one did,
	// as the broker seeks by its sparse index, or up to a large read after it.
	maxStepBack    = 1 << 20
	maxStepForward = 2 << 20
	// Read-ahead grows to this many times the distance that a reader has come.
	growthFactor = 4

	blocksPerChunk      = chunkcache.ChunkSize / blockSize
	maxDownloadBlocks   = 4 * blocksPerChunk
	maxSegmentsAhead    = 16
	maxQueuedStreams    = 256
	streamsPerPartition = 16
	// streamTTL is how long a stream is remembered after its last read.
	streamTTL = time.Minute
	// activeTTL is how long a stream keeps its share of the cache after its last read.
	activeTTL = 5 * time.Second
)

// A stream is one reader's way through a partition, inferred from its reads.
type stream struct {
	segment  segment.Metadata
	position int64
	// covered is how many bytes the reader has come in order.
	covered  int64
	lastRead time.Time
	queued   bool

	// prefetchedTo holds, for segment and those after it, the block up to which
	// prefetch has begun, or segmentDone. Only readAhead.run uses it.
	prefetchedTo map[segment.UUID]int
	// isWaiting says that the stream is in readAhead.waiting. Only readAhead.run uses it.
	isWaiting bool
}

// segmentDone takes the place of a block's number once nothing more is to be prefetched of a segment.
const segmentDone = -1

// stepTo reports whether a read at position in m continues s, and how far it moves s.
func (s *stream) stepTo(m segment.Metadata, position int64) (step int64, continues bool) {
	if m.ID == s.segment.ID {
		step = position - s.position
		return step, step >= -maxStepBack && step <= maxStepForward
	}
	if !continuesLog(s.segment, m) {
		return 0, false
	}
	// Replicas roll at different offsets, so the next segment may be entered anywhere.
	step = s.segment.Size - s.position
	return max(step, sequentialBytes), step <= maxStepForward
}

func (s *stream) move(m segment.Metadata, position, step int64) {
	s.segment = m
	s.position = position
	s.covered += step
	s.lastRead = time.Now()
}

// continuesLog reports whether next holds the offset after the last of m.
func continuesLog(m, next segment.Metadata) bool {
	return next.StartOffset <= m.EndOffset+1 && next.EndOffset > m.EndOffset
}

// readAhead fetches what sequential readers will want next. It starts small
// and grows with the distance that a reader has come, so a seek wastes nothing.
type readAhead struct {
	reader    *Reader
	limit     int64
	listing   *listing
	following atomic.Pointer[func(segment.Metadata) (segment.Metadata, bool)]
	// queue holds the sequential streams that have moved since run last saw them.
	queue chan *stream
	// active holds the streams that share the cache, and when each last moved. Only run uses it.
	active map[*stream]time.Time
	// waiting holds the streams for which the cache has lacked room or downloads, in that order. Only run uses it.
	waiting []*stream
	// activeCount is the size of active when a stream last moved, for other goroutines to read.
	activeCount atomic.Int64

	mu      sync.Mutex
	streams map[segment.Partition][]*stream
}

func newReadAhead(r *Reader, limit int64, l *listing) *readAhead {
	return &readAhead{
		reader: r, limit: limit, listing: l, queue: make(chan *stream, maxQueuedStreams),
		active: map[*stream]time.Time{}, streams: map[segment.Partition][]*stream{},
	}
}

func (a *readAhead) hasStreams(p segment.Partition) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.streams[p]) > 0
}

// recordRead moves the stream that a read continues, or begins a new one. It never waits.
func (a *readAhead) recordRead(m segment.Metadata, position int64) (sequential bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	streams := a.streams[m.ID.Partition]
	for _, s := range streams {
		if step, ok := s.stepTo(m, position); ok {
			s.move(m, position, step)
			return a.enqueueIfSequential(s)
		}
	}
	if len(streams) == streamsPerPartition {
		stalest := slices.MinFunc(streams, func(a, b *stream) int { return a.lastRead.Compare(b.lastRead) })
		streams = slices.DeleteFunc(streams, func(s *stream) bool { return s == stalest })
	}
	a.streams[m.ID.Partition] = append(streams, &stream{segment: m, position: position, lastRead: time.Now()})
	return false
}

// expectEntry begins read-ahead for a reader that is about to go on from the segment before m, a round trip before
// its read could. A sequential stream is not moved, as it would then follow a search through all later segments.
func (a *readAhead) expectEntry(m segment.Metadata) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.streams[m.ID.Partition] {
		step, continues := s.stepTo(m, 0)
		if continues && s.segment.ID != m.ID && s.covered < sequentialBytes {
			s.move(m, 0, step)
			a.enqueueIfSequential(s)
			return
		}
	}
}

// enqueueIfSequential is called with the lock held.
func (a *readAhead) enqueueIfSequential(s *stream) (sequential bool) {
	sequential = s.covered >= sequentialBytes && a.limit > 0
	if sequential && !s.queued {
		select {
		case a.queue <- s:
			s.queued = true
		default: // The queue is full, and the stream's next read will try again.
		}
	}
	return sequential
}

func (a *readAhead) run(ctx context.Context) {
	tick := time.Tick(activeTTL)
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			a.forgetIdle()
		case s := <-a.queue:
			a.active[s] = time.Now()
			a.activeCount.Store(int64(len(a.active)))
			a.mu.Lock()
			s.queued = false
			a.mu.Unlock()
			isServed := a.advance(s)
			if !isServed && !s.isWaiting {
				s.isWaiting = true
				a.waiting = append(a.waiting, s)
			}
		case <-a.reader.cache.PrefetchEnded():
			a.resume()
		}
	}
}

// resume gives the downloads that have become free to the streams that have waited longest. A consumer of many
// partitions reads them all at once, so without it the store would be idle from then until the next fetch.
func (a *readAhead) resume() {
	for len(a.waiting) > 0 {
		s := a.waiting[0]
		isServed := a.advance(s)
		if !isServed {
			return
		}
		s.isWaiting = false
		a.waiting = slices.Delete(a.waiting, 0, 1)
	}
}

func (a *readAhead) forgetIdle() {
	maps.DeleteFunc(a.active, func(_ *stream, moved time.Time) bool { return time.Since(moved) > activeTTL })
	a.waiting = slices.DeleteFunc(a.waiting, func(s *stream) bool {
		_, isActive := a.active[s]
		s.isWaiting = isActive
		return !isActive
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	for p, streams := range a.streams {
		a.streams[p] = slices.DeleteFunc(streams, func(s *stream) bool { return time.Since(s.lastRead) > streamTTL })
		if len(a.streams[p]) == 0 {
			delete(a.streams, p)
		}
	}
}

// nextSegment never waits. If it has to list the bucket, it calls onListed afterwards.
func (a *readAhead) nextSegment(m segment.Metadata, onListed func()) (segment.Metadata, bool) {
	if following := a.following.Load(); following != nil {
		return (*following)(m)
	}
	return a.listing.following(m, onListed)
}

// advance begins the downloads of what lies ahead of s, in the following segments too. It never
// waits: where a manifest or a listing is still to come, s is queued again once that has arrived.
// It returns false if the cache had no room or no downloads for some of it.
func (a *readAhead) advance(s *stream) (isServed bool) {
	_, room := a.reader.cache.Usage()
	shareOfCache := max(room/int64(len(a.active)), 2*fetchBytes)
	a.mu.Lock()
	m := s.segment
	position := s.position
	bytesAhead := min(a.limit, growthFactor*s.covered, shareOfCache)
	a.mu.Unlock()
	requeue := func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.enqueueIfSequential(s)
	}

	// The map is built anew, so that it loses the segments that the reader has left.
	earlier := s.prefetchedTo
	s.prefetchedTo = map[segment.UUID]int{}
	// A download is a third of the distance: large enough that they are few, and small
	// enough that the next one is under way before the reader needs it.
	downloadChunks := max(int(bytesAhead/3/chunkcache.ChunkSize), 1)
	downloadBlocks := min(downloadChunks*blocksPerChunk, maxDownloadBlocks)
	isServed = true
	for {
		block := earlier[m.ID.UUID]
		if block >= 0 && position < m.Size {
			opening := a.reader.beginOpen(m, requeue)
			if opening.ready() {
				var isWhole bool
				block, isWhole = a.prefetch(opening, block, position, position+bytesAhead, downloadBlocks)
				isServed = isServed && isWhole
			} else if m.Size <= chunkcache.ChunkSize {
				// The reader will need so small a segment within a round trip, so its log does not wait for its manifest.
				a.reader.prefetchEarly(m, opening, 0, blocksPerChunk)
			}
		}
		s.prefetchedTo[m.ID.UUID] = block
		bytesAhead -= m.Size - position
		if bytesAhead <= 0 || len(s.prefetchedTo) >= maxSegmentsAhead {
			return isServed
		}
		next, ok := a.nextSegment(m, requeue)
		if !ok {
			return isServed
		}
		m = next
		position = 0
	}
}

// prefetch begins downloads for the log's bytes from position up to limit, but for none
// before the given block of its object. It returns the block that it has reached, or segmentDone, and whether that is all.
func (a *readAhead) prefetch(opened *loading[*rsm.Segment], block int, position, limit int64, downloadBlocks int) (reached int, isWhole bool) {
	if opened.err != nil {
		return segmentDone, true // The reader will open it again, and get the error.
	}
	s := opened.value
	limit = min(limit, s.Size)
	if s.Transformed() {
		position = s.Unit(position).StoredStart
		limit = s.Unit(limit - 1).StoredEnd
	}
	object := a.reader.objectOf(s)
	block = max(block, int(position/blockSize))
	for int64(block)*blockSize < limit {
		chunkStart := block - block%blocksPerChunk
		end := min(chunkStart+downloadBlocks, object.Blocks())
		block = a.reader.cache.Prefetch(object, block, end)
		if block < end {
			return block, false // The cache has run out of room, or of downloads.
		}
	}
	if block == object.Blocks() {
		return segmentDone, true
	}
	return block, true
}
