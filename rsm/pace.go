package rsm

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// paceStep is the most that one read takes from the limiter.
const paceStep = 32 << 10

// newLimiter allows a burst of 50 ms: enough to make up for a late goroutine,
// and too little to show as a spike on the network.
func newLimiter(bytesPerSecond int64) *rate.Limiter {
	if bytesPerSecond == 0 {
		return nil
	}
	return rate.NewLimiter(rate.Limit(bytesPerSecond), int(max(paceStep, bytesPerSecond/20)))
}

// send lends data to one request. net/http may still read a body after the
// request has failed, so the loan is ended before the buffer is used again.
func (b *Bucket) send(ctx context.Context, data []byte, request func(Body) error) error {
	r := &pacedReader{ctx: ctx, limiter: b.limiter, data: bytes.NewReader(data)}
	defer r.end()
	return request(Body{ReadSeeker: r, Content: data})
}

func (b *Bucket) put(ctx context.Context, key string, data []byte) error {
	if err := b.send(ctx, data, func(body Body) error { return b.store.Put(ctx, key, body) }); err != nil {
		return fmt.Errorf("write %s: %w", b.shown(key), err)
	}
	return nil
}

type pacedReader struct {
	ctx     context.Context
	limiter *rate.Limiter // nil if there is no limit

	mu   sync.Mutex
	data *bytes.Reader // nil once ended
}

func (r *pacedReader) Read(p []byte) (int, error) {
	if r.limiter == nil {
		return r.read(p)
	}
	n, err := r.read(p[:min(len(p), paceStep)])
	if n == 0 {
		return 0, err
	}
	// Not WaitN: it fails early, with an error of its own, when a deadline is near.
	select {
	case <-time.After(r.limiter.ReserveN(time.Now(), n).Delay()):
		return n, err
	case <-r.ctx.Done():
		return 0, context.Cause(r.ctx)
	}
}

func (r *pacedReader) read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.data == nil {
		return 0, io.EOF
	}
	return r.data.Read(p)
}

func (r *pacedReader) Seek(offset int64, whence int) (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.data == nil {
		return 0, fs.ErrClosed
	}
	return r.data.Seek(offset, whence)
}

func (r *pacedReader) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.data = nil
}
