// Package replica is the read replica: a read-only Kafka endpoint over the bucket, with no broker.
//
// It answers each request as a broker would that has been trimmed to the end of every log. Package gateway
// then adds the records, the lookups by time and the aborted transactions, as it does in front of a real broker.
package replica

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/daemon/gateway"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// An Address is where clients find a read replica.
type Address struct {
	Host string
	Port int32
}

// Options configure [Serve].
type Options struct {
	Bucket *rsm.Bucket
	Reader *fetch.Reader
	// Peers are the read replicas that share the partitions, this one included. The list must be the same on each.
	Peers       []Address
	ReadTimeout time.Duration
	// Report is told how each kind of work went; nil means well.
	Report func(work string, err error)
}

// Serve answers clients until ctx ends. It closes l.
func Serve(ctx context.Context, l net.Listener, o Options) error {
	ctx, cancel := context.WithCancel(ctx)
	view := newBucketView(ctx, o)
	o.Reader.Follow(view.following)
	var background sync.WaitGroup
	background.Go(func() { view.watch(ctx) })
	background.Go(func() { view.pruneCache(ctx) })
	defer func() {
		cancel()
		background.Wait()
		view.loads.Wait()
	}()
	newBroker := func() gateway.EmptyBroker {
		return &emptyBroker{Options: o, view: view, fetchedIDs: map[segment.Partition]segment.UUID{}}
	}
	return gateway.ServeStored(ctx, l, view, newBroker, gateway.Options{Reader: o.Reader, ReadTimeout: o.ReadTimeout, Report: o.Report})
}
