package rsm

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
)

// transformMemory is for the chunks that are being compressed or encrypted.
const transformMemory = 48 << 20

// A transformer yields a log as it is stored: compressed, encrypted or both. It encodes the next chunks side by side.
//
// Each chunk in memory takes one of the bucket's chunk slots. A transformer owns one slot from start to end, so
// it never waits for memory while it holds a part. It takes more only while nobody waits for one.
type transformer struct {
	codec     codec
	chunkSize int64
	slots     *semaphore.Weighted
	file      *checkedLog

	ownedSlots int
	// queue has the chunks in the order of the log. The first is being read.
	queue []*chunkJob
	// unread is what is left of the first chunk's stored bytes.
	unread      []byte
	storedSizes []int64
}

// A chunkJob is one chunk that is being encoded. Its stored bytes are valid once encoding is done.
type chunkJob struct {
	plain, stored []byte
	encoding      sync.WaitGroup
}

var chunkJobPool = sync.Pool{New: func() any { return new(chunkJob) }}

// newTransformer waits for a chunk slot. The caller must close the transformer.
func (b *Bucket) newTransformer(ctx context.Context, c codec, file *checkedLog) (*transformer, error) {
	if err := b.chunkSlots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return &transformer{codec: c, chunkSize: b.chunkSize, slots: b.chunkSlots, file: file, ownedSlots: 1}, nil
}

// maxSize bounds the bytes that t yields for a log of logSize bytes.
func (t *transformer) maxSize(logSize int64) int64 {
	wholeChunks := logSize / t.chunkSize
	return wholeChunks*maxStoredSize(t.chunkSize) + maxStoredSize(logSize%t.chunkSize)
}

func (t *transformer) done() bool { return len(t.unread) == 0 && len(t.queue) == 0 && t.file.done() }

func (t *transformer) read(p []byte) (int, error) {
	if len(t.unread) == 0 {
		if err := t.fillQueue(); err != nil {
			return 0, err
		}
		t.queue[0].encoding.Wait()
		t.unread = t.queue[0].stored
		t.storedSizes = append(t.storedSizes, int64(len(t.unread)))
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	if len(t.unread) == 0 {
		t.releaseFirst()
	}
	return n, nil
}

// releaseFirst takes the first chunk off the queue, and gives back its slot unless that is the only one.
func (t *transformer) releaseFirst() {
	chunkJobPool.Put(t.queue[0])
	t.queue = t.queue[1:]
	if t.ownedSlots > 1 {
		t.ownedSlots--
		t.slots.Release(1)
	}
}

// fillQueue reads chunks from the file and begins to encode them, as far as there are cores and free slots.
func (t *transformer) fillQueue() error {
	for !t.file.done() && len(t.queue) <= runtime.GOMAXPROCS(0) {
		if len(t.queue) == t.ownedSlots {
			if !t.slots.TryAcquire(1) {
				break
			}
			t.ownedSlots++
		}
		size := min(t.chunkSize, t.file.left)
		job := chunkJobPool.Get().(*chunkJob)
		job.plain = slices.Grow(job.plain[:0], int(size))[:size]
		job.stored = slices.Grow(job.stored[:0], int(maxStoredSize(size)))
		if _, err := t.file.read(job.plain); err != nil {
			return err
		}
		job.encoding.Go(func() { job.stored = t.codec.encode(job.stored, job.plain) })
		t.queue = append(t.queue, job)
	}
	return nil
}

// close waits for the chunks that are still being encoded, and gives back the slots.
func (t *transformer) close() {
	for _, job := range t.queue {
		job.encoding.Wait()
	}
	t.slots.Release(int64(t.ownedSlots))
}
