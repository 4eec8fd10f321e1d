package chunkcache

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// yieldPause is how often a download that nobody waits for looks for spare bandwidth.
const yieldPause = 5 * time.Millisecond

// A pacer limits downloads. Bytes are paid for before their request is made:
// slow reading would not hold back what socket buffers take in at once.
type pacer struct {
	limiter *rate.Limiter // nil if there is no limit
	blocks  int           // the most in one request
}

func newPacer(bytesPerSecond int64) pacer {
	if bytesPerSecond == 0 {
		return pacer{blocks: 1 << 30}
	}
	blocks := int(min(max(bytesPerSecond/10/BlockSize, 1), 4*blocksPerChunk))
	return pacer{rate.NewLimiter(rate.Limit(bytesPerSecond), blocks*BlockSize), blocks}
}

// wait returns when the blocks may be downloaded. While they are not wanted,
// it takes only bandwidth that is spare, so wanted bytes go first.
func (p pacer) wait(ctx context.Context, blocks int, wanted func() bool) error {
	for p.limiter != nil {
		pause, last := yieldPause, wanted()
		if last {
			pause = p.limiter.ReserveN(time.Now(), blocks*BlockSize).Delay()
		} else if p.limiter.AllowN(time.Now(), blocks*BlockSize) {
			break
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
		if last {
			break
		}
	}
	return nil
}
