package fetch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/segment"
)

const (
	// A reader has proved sequential once it has come this far. One fetch, of
	// 1 MiB by default, proves nothing.
	proofBytes = 3 << 19
	// The next read of a stream may start a little before the last one did,
	// as the broker seeks by its sparse index, or up to a large read after it.
	stepBack, stepForward = 1 << 20, 2 << 20

	maxDownloadBlocks   = 4 * chunkcache.ChunkSize / blockSize
	maxSegmentsAhead    = 16
	streamsPerPartition = 16
	streamIdle          = time.Minute
)

// A stream is one reader's way through a partition, inferred from its reads.
type stream struct {
	segment  segment.Metadata
	position int64
	covered  int64 // bytes that it has come in order
	seen     time.Time
	queued   bool

	// asked holds, for segment and those after it, the block up to which
	// prefetch has begun. Only readAhead.run uses it.
	asked map[segment.UUID]int
}

// follows reports how far a read at position in m moves s, if it continues s.
func (s *stream) follows(m segment.Metadata, position int64) (int64, bool) {
	step := position - s.position
	if m.ID != s.segment.ID {
		if m.StartOffset > s.segment.EndOffset+1 || m.EndOffset <= s.segment.EndOffset {
			return 0, false
		}
		// Replicas roll at different offsets, so the next segment may be entered anywhere.
		step = s.segment.Size - s.position
		return max(step, proofBytes), step <= stepForward
	}
	return step, step >= -stepBack && step <= stepForward
}

// readAhead fetches what sequential readers will want next. It starts small
// and grows with the distance that a reader has come, so a seek wastes nothing.
type readAhead struct {
	reader    *Reader
	limit     int64
	following func(segment.Metadata) (segment.Metadata, bool)
	moved     chan *stream

	mu      sync.Mutex
	streams map[segment.Partition][]*stream
}

func newReadAhead(r *Reader, o Options) *readAhead {
	a := &readAhead{
		reader: r, limit: o.ReadAhead, following: o.Following,
		moved: make(chan *stream, 256), streams: map[segment.Partition][]*stream{},
	}
	if a.following == nil {
		a.following = func(segment.Metadata) (segment.Metadata, bool) { return segment.Metadata{}, false }
	}
	return a
}

// note records a read. It never waits.
func (a *readAhead) note(m segment.Metadata, position int64) {
	if a.limit == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	streams := a.streams[m.ID.Partition]
	for _, s := range streams {
		step, ok := s.follows(m, position)
		if !ok {
			continue
		}
		s.segment, s.position, s.covered, s.seen = m, position, s.covered+step, time.Now()
		if s.covered >= proofBytes && !s.queued {
			select {
			case a.moved <- s:
				s.queued = true
			default: // its next read will try again
			}
		}
		return
	}
	if len(streams) == streamsPerPartition {
		stalest := slices.MinFunc(streams, func(a, b *stream) int { return a.seen.Compare(b.seen) })
		streams = slices.DeleteFunc(streams, func(s *stream) bool { return s == stalest })
	}
	a.streams[m.ID.Partition] = append(streams, &stream{segment: m, position: position, seen: time.Now()})
}

func (a *readAhead) run(ctx context.Context) {
	tick := time.Tick(streamIdle)
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			a.forgetIdle()
		case s := <-a.moved:
			a.advance(s)
		}
	}
}

func (a *readAhead) forgetIdle() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for p, streams := range a.streams {
		a.streams[p] = slices.DeleteFunc(streams, func(s *stream) bool { return time.Since(s.seen) > streamIdle })
		if len(a.streams[p]) == 0 {
			delete(a.streams, p)
		}
	}
}

// advance fills s's window, through the following segments too.
func (a *readAhead) advance(s *stream) {
	a.mu.Lock()
	s.queued = false
	m, position, size := s.segment, s.position, min(a.limit, 4*s.covered)
	a.mu.Unlock()

	asked := s.asked
	s.asked = map[segment.UUID]int{}
	// Downloads are a third of the window: large enough to be few, and small
	// enough that the next one is under way before the reader needs it.
	stride := min(max(int(size/3/chunkcache.ChunkSize), 1)*chunkcache.ChunkSize/blockSize, maxDownloadBlocks)
	for left, ok := size, true; ok && left > 0 && len(s.asked) < maxSegmentsAhead; m, ok = a.following(m) {
		from := max(asked[m.ID.UUID], int(position/blockSize))
		s.asked[m.ID.UUID] = a.prefetch(m, from, position+left, stride)
		left, position = left-(m.Size-position), 0
	}
}

// prefetch begins downloads of m's blocks from block on, that start before the
// byte limit, and returns the block that it has reached. If m's manifest is not
// here yet it only asks for that; the stream's next read goes on from there.
func (a *readAhead) prefetch(m segment.Metadata, block int, limit int64, stride int) int {
	if int64(block)*blockSize >= min(limit, m.Size) {
		return block
	}
	o := a.reader.segments.begin(m)
	select {
	case <-o.done:
	default:
		return block
	}
	if o.err != nil {
		return int((m.Size + blockSize - 1) / blockSize) // leave it to the reader, who gets the error
	}
	object := objectOf(o.segment, m)
	for int64(block)*blockSize < min(limit, m.Size) {
		const perChunk = chunkcache.ChunkSize / blockSize
		end := min(block-block%perChunk+stride, object.Blocks())
		if block = a.reader.cache.Prefetch(object, block, end); block < end {
			break
		}
	}
	return block
}
