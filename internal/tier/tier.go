// Package tier stacks the parts that every mode of the daemon needs to reach
// the bucket: store, rsm, cache and reader.
package tier

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/fetch"
	"github.com/tierd/tierd/internal/health"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/dirstore"
	"github.com/tierd/tierd/rsm/s3store"
)

const probeInterval = time.Minute

// A Tier is the remote tier. It probes the store until it is closed, so that a
// fault shows while the broker is idle too.
type Tier struct {
	Bucket *rsm.Bucket
	Reader *fetch.Reader

	cache   *chunkcache.Cache
	stop    context.CancelFunc
	probing sync.WaitGroup
}

// OpenStore makes no request.
func OpenStore(ctx context.Context, c config.Storage) (rsm.Store, error) {
	if c.Directory != "" {
		return dirstore.New(c.Directory), nil
	}
	return s3store.New(ctx, c.S3)
}

// Open waits for no request. ctx is only for the opening.
func Open(ctx context.Context, c config.Storage, log *slog.Logger, status *health.Log) (*Tier, error) {
	store, err := OpenStore(ctx, c)
	if err != nil {
		return nil, err
	}
	t := &Tier{}
	if t.Bucket, err = rsm.New(store, c.Bucket); err != nil {
		return nil, err
	}
	c.Cache.Logger = log
	if t.cache, err = chunkcache.Open(c.Cache); err != nil {
		return nil, err
	}
	t.Reader = fetch.New(t.Bucket, t.cache, c.Fetch)
	ctx, t.stop = context.WithCancel(context.Background())
	t.probing.Go(func() { t.probe(ctx, c, log, status) })
	return t, nil
}

func (t *Tier) probe(ctx context.Context, c config.Storage, log *slog.Logger, status *health.Log) {
	for first := true; ; first = false {
		err := t.Bucket.Probe(ctx, fmt.Sprintf("broker-%d", c.BrokerID))
		if ctx.Err() != nil {
			return
		}
		status.Report("the store probe", err)
		pause := probeInterval
		if err != nil {
			pause = health.Quiet
		} else if first {
			log.Info("the store works", "bucket", c.S3.Bucket)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// Close is called when no read is under way.
func (t *Tier) Close() {
	t.stop()
	t.probing.Wait()
	t.Reader.Close()
	_ = t.cache.Close() // it only releases a lock
}
