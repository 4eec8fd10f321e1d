// Package env is the one place that opens what the settings name: the store with its bucket, cache and
// reader, and the cluster with its metadata. A daemon opens the two separately, with [OpenStorage] and a
// [Connection]. A command gets both in an [Env].
//
// Either side works while the other is down or badly set up, and opening an Env creates no topic.
package env

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/tiering"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
)

const (
	connectTimeout = 8 * time.Second
	probeTimeout   = 8 * time.Second
	// commandCacheSize is the size of a command's cache if that is in memory.
	commandCacheSize = 128 << 20
)

// An Env is what a command works on: the bucket and the cluster that a broker's server.properties names. It must be closed.
type Env struct {
	Config config.Server
	Mode   tiering.Mode

	// Store and Bucket are set by [Env.OpenBucket].
	Store  rsm.Store
	Bucket *rsm.Bucket
	// The Connection and Cluster are set by [Env.Reach].
	Connection
	Cluster admin.Cluster
	// Metadata is set by [Env.Load].
	Metadata *rlmm.Client

	dialer  Dialer
	storage *Storage
}

// New returns an Env that has opened nothing yet.
func New(d Dialer, c config.Server) *Env {
	e := &Env{Config: c, Mode: tiering.Plugin, dialer: d}
	if c.Offload {
		e.Mode = tiering.Offload
	}
	return e
}

// OpenBucket sets Store and Bucket, and makes no request. After an error, the cluster can still be reached.
func (e *Env) OpenBucket(ctx context.Context) error {
	if e.Config.StorageError != nil {
		return e.Config.StorageError
	}
	storage, err := OpenStorage(ctx, e.dialer, e.Config.Storage)
	if err != nil {
		return err
	}
	e.storage = storage
	e.Store = storage.Store
	e.Bucket = storage.Bucket
	return nil
}

// Connect reaches the cluster, and loads all segment metadata. It creates no topic, and can be called again.
func (e *Env) Connect(ctx context.Context) error {
	if err := e.Reach(ctx); err != nil {
		return err
	}
	return e.Load(ctx)
}

// Reach is the first half of Connect: it asks the cluster what it looks like now.
func (e *Env) Reach(ctx context.Context) (err error) {
	if e.Config.MetadataError != nil {
		return e.Config.MetadataError
	}
	if e.Admin == nil {
		c := e.Config.Metadata
		c.Topic.MustExist = true
		e.Connection, err = e.dialer.Connect(c)
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	e.Cluster, err = e.Admin.Describe(ctx)
	if err != nil {
		return fmt.Errorf("%w; check that the broker runs, and %sremote.log.metadata.common.client.* for its address, TLS and SASL",
			err, config.MetadataPrefix)
	}
	return nil
}

// Load is the second half of Connect: it brings the segment metadata up to date.
func (e *Env) Load(ctx context.Context) error {
	if e.Metadata == nil {
		o := e.metadataOptions(e.Mode, e.storage)
		o.Report = func(string, error) {} // A command gets its errors from its calls.
		e.Metadata = rlmm.NewClient(e.Topic, o)
	}
	return e.Metadata.Load(ctx)
}

// Fork returns an Env on the same connections with a Cluster of its own, so that
// another goroutine can call its Reach and Load. Call it after [Env.Connect], and close only e.
func (e *Env) Fork() *Env { return new(*e) }

// Broker returns the broker whose settings these are. Call it after [Env.Reach].
func (e *Env) Broker() tiering.Broker {
	return tiering.Broker{ID: e.Config.Storage.BrokerID, Mode: e.Mode, Admin: e.Admin}
}

// Probe tries each kind of request on the store, for a few seconds. The name goes into the key of its object.
func (e *Env) Probe(ctx context.Context, name string) error {
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := e.Bucket.Probe(probing, name)
	timedOut := probing.Err() != nil && ctx.Err() == nil
	// A store that has refused the attempts before the deadline, or whose credentials did not come, says so itself.
	knowsNoCause := errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, rsm.ErrThrottled)
	if timedOut && knowsNoCause {
		return fmt.Errorf("the store at %s has not answered in %v; check the endpoint, the store and the network to it",
			e.Config.Storage.Store.Address(), probeTimeout)
	}
	return err
}

// StoreRefusal compares the store with the metadata for a few seconds, and returns an error only if it is not this cluster's.
func (e *Env) StoreRefusal(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_ = e.Metadata.CheckStore(ctx) // A store that fails is for the probe to report.
	return e.Metadata.StoreRefusal()
}

// Reader returns a reader of the bucket whose cache is in dir, or in memory if dir is empty.
// It never uses the cache folder of the settings, which belongs to the broker's daemon.
func (e *Env) Reader(dir string) (*fetch.Reader, error) {
	cache := e.Config.Storage.Cache
	cache.Dir = dir
	if dir == "" {
		cache.Limit = commandCacheSize
	}
	reader, _, err := e.storage.OpenReader(cache, e.Config.Storage.Fetch)
	return reader, err
}

// Close ends all that was opened.
func (e *Env) Close() {
	if e.Admin != nil {
		e.Connection.Close()
	}
	if e.storage != nil {
		e.storage.Close()
	}
}
