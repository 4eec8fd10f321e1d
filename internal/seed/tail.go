package seed

import (
	"context"
	"fmt"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/retry"
)

// copyTail passes the committed batches of a tail to the new log.
func (c *copier) copyTail(ctx context.Context, reader journal.Reader, spans []journal.Span, tail *Tail) error {
	var filter journal.Filter
	err := withStore(ctx, func() (err error) {
		filter, err = reader.NewFilter(ctx, spans, tail.End-tail.Beyond, tail.CutOff, tail.Kept)
		return err
	})
	write := func(b journal.Batch) error {
		if !filter.Takes(b) {
			return nil
		}
		return c.write(b.Batch, b.Data)
	}
	if err == nil {
		err = c.persist(ctx, func() error { return reader.Read(ctx, journal.Clip(spans, c.next, tail.End), write) })
	}
	if fetch.IsLoss(err) {
		return fmt.Errorf("%w; run the restore again, and if this stays, delete that object to restore without it", err)
	}
	return err
}

// pacer returns what holds the downloads from a backup to a rate in bytes per second, or nil if that is 0.
func pacer(bytesPerSecond int64) func(context.Context, int64) error {
	if bytesPerSecond == 0 {
		return nil
	}
	// An object is paid for whole, so the burst must allow any. It begins empty.
	limiter := rate.NewLimiter(rate.Limit(bytesPerSecond), math.MaxInt32)
	limiter.ReserveN(time.Now(), math.MaxInt32)
	return func(ctx context.Context, bytes int64) error {
		if !retry.Sleep(ctx, limiter.ReserveN(time.Now(), int(bytes)).Delay()) {
			return ctx.Err()
		}
		return nil
	}
}
