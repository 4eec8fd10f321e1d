package s3store

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// A watchdog ends a request that moves no byte for too long. A plain deadline
// would not do: a rate-limited upload may rightly take minutes.
type watchdog struct {
	next    s3.HTTPClient
	silence time.Duration
}

// A silentError is a timeout to the SDK, which then tries again.
type silentError time.Duration

func (e silentError) Error() string {
	return fmt.Sprintf("the store was silent for %s", time.Duration(e))
}
func (silentError) Timeout() bool { return true }

func (w watchdog) Do(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(w.silence, func() { cancel(silentError(w.silence)) })
	req = req.WithContext(ctx)
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = &requestBody{req.Body, timer, w.silence}
	}
	resp, err := w.next.Do(req)
	timer.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	// A timer of its own: the request's body may still be read after an early answer.
	timer = time.AfterFunc(w.silence, func() { cancel(silentError(w.silence)) })
	timer.Stop()
	resp.Body = &responseBody{closer{resp.Body, func() { cancel(nil) }}, timer, w.silence}
	return resp, nil
}

// Time inside a requestBody's Read is ours: the rate limit spends it.
type requestBody struct {
	io.ReadCloser
	timer   *time.Timer
	silence time.Duration
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.timer.Stop() {
		defer b.timer.Reset(b.silence)
	}
	return b.ReadCloser.Read(p)
}

// Time inside a responseBody's Read is the store's.
type responseBody struct {
	io.ReadCloser
	timer   *time.Timer
	silence time.Duration
}

func (b *responseBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.silence)
	defer b.timer.Stop()
	return b.ReadCloser.Read(p)
}

// A closer releases a request's context with its body.
type closer struct {
	io.ReadCloser
	release func()
}

func (c closer) Close() error {
	defer c.release()
	return c.ReadCloser.Close()
}
