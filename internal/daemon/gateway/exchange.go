package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An exchange holds the buffers and the share of the budget that the reply to one request needs. It must be ended.
type exchange struct {
	buffers
	// askAgain sends the broker a second fetch, as the same client.
	askAgain func(*kmsg.FetchRequest) (kmsg.Response, error)

	acquire  func(bytes int64) (release func(), err error)
	release  func()
	reserved int64
}

func (s *server) newExchange(ctx context.Context) *exchange {
	return &exchange{
		acquire: func(bytes int64) (func(), error) { return s.replies.acquire(ctx, bytes) },
		release: func() {},
	}
}

// reserveMore waits for further memory.
func (x *exchange) reserveMore(bytes int64) error { return x.reserveAtLeast(x.reserved + bytes) }

// reserveAtLeast waits until the exchange has that many bytes. It first gives back those that it has, so
// that no two exchanges wait for each other.
func (x *exchange) reserveAtLeast(bytes int64) (err error) {
	if bytes <= x.reserved {
		return nil
	}
	x.release()
	x.release, err = x.acquire(bytes)
	x.reserved = bytes
	return err
}

func (x *exchange) end() {
	x.returnToPools()
	x.release()
}

// reserveOldRead waits for memory with which to read stored records outside a fetch. The caller must hold no other.
func (s *server) reserveOldRead(ctx context.Context, bytes int64) (release func(), err error) {
	return s.replies.acquire(ctx, bytes)
}
