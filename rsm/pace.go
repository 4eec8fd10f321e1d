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

	"github.com/tierd/tierd/internal/retry"
)

// paceStep is the most that one read takes from the limiter.
const paceStep = 32 << 10

// burstsPerSecond makes a burst 50 ms long: enough to make up for a late goroutine,
// and too little to show as a spike on the network.
const burstsPerSecond = 20

// yieldPause is how often a backup's upload looks for a part of the rate that segments have left.
const yieldPause = 5 * time.Millisecond

// newLimiter returns nil if there is no limit.
func newLimiter(bytesPerSecond int64) *rate.Limiter {
	if bytesPerSecond == 0 {
		return nil
	}
	return rate.NewLimiter(rate.Limit(bytesPerSecond), int(max(paceStep, bytesPerSecond/burstsPerSecond)))
}

// send makes one request with data as its body. net/http may still read a body after the request
// has failed, so send cuts the body off from data before it returns. The caller may then reuse data.
func (b *Bucket) send(ctx context.Context, data []byte, request func(Body) error) error {
	r := &pacedReader{ctx: ctx, limiter: b.limiter}
	return r.send(data, request)
}

func (r *pacedReader) send(data []byte, request func(Body) error) error {
	r.data = bytes.NewReader(data)
	defer r.detach()
	return request(Body{ReadSeeker: r, Content: data})
}

func (b *Bucket) put(ctx context.Context, key string, data []byte) error {
	return b.putThrough(ctx, &pacedReader{ctx: ctx, limiter: b.limiter}, key, data)
}

// putYielding is put for a backup, which takes only the part of the rate that segments leave.
func (b *Bucket) putYielding(ctx context.Context, key string, data []byte) error {
	return b.putThrough(ctx, &pacedReader{ctx: ctx, limiter: b.limiter, yields: true}, key, data)
}

func (b *Bucket) putThrough(ctx context.Context, r *pacedReader, key string, data []byte) error {
	if err := r.send(data, func(body Body) error { return b.store.Put(ctx, key, body) }); err != nil {
		return fmt.Errorf("write %s: %w", b.shown(key), err)
	}
	return nil
}

// A pacedReader reads a request's body under the rate limit.
type pacedReader struct {
	ctx context.Context
	// limiter is nil if there is no limit.
	limiter *rate.Limiter
	// yields says that it reserves nothing ahead, so that the readers which do go first.
	yields bool

	mu sync.Mutex
	// data is nil after detach.
	data *bytes.Reader
}

func (r *pacedReader) Read(p []byte) (int, error) {
	if r.limiter == nil {
		return r.read(p)
	}
	n, err := r.read(p[:min(len(p), paceStep)])
	if n == 0 {
		return 0, err
	}
	if !r.wait(n) {
		return 0, context.Cause(r.ctx)
	}
	return n, err
}

// wait returns when n bytes may leave, or reports false if the context ends first.
func (r *pacedReader) wait(n int) bool {
	if !r.yields {
		// WaitN would not do: it fails early, with an error of its own, when a deadline is near.
		return retry.Sleep(r.ctx, r.limiter.ReserveN(time.Now(), n).Delay())
	}
	for !r.limiter.AllowN(time.Now(), n) {
		if !retry.Sleep(r.ctx, yieldPause) {
			return false
		}
	}
	return true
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

func (r *pacedReader) detach() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.data = nil
}
