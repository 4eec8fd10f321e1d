// Package site gives a command what a broker's server.properties leads to: the bucket, and the cluster.
package site

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/admin"
	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/fetch"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
)

const (
	connectTimeout = 8 * time.Second
	probeTimeout   = 8 * time.Second
)

// A Site must be closed.
type Site struct {
	config.Server
	Store  rsm.Store
	Bucket *rsm.Bucket

	// These are set by Connect. The Manager does not run: Load brings it up to date.
	Client   *kgo.Client
	Cluster  admin.Cluster
	Metadata *rlmm.Manager

	closers []func()
}

// Open makes no request. After an error the Site has no bucket, but can still reach the cluster.
func Open(ctx context.Context, c config.Server) (s *Site, err error) {
	s = &Site{Server: c}
	if c.StorageError != nil {
		return s, c.StorageError
	}
	if s.Store, err = c.Storage.Store(ctx); err == nil {
		s.Bucket, err = rsm.New(s.Store, c.Storage.Bucket)
	}
	return s, err
}

// Reach sets Client and Cluster.
func (s *Site) Reach(ctx context.Context) (err error) {
	if s.MetadataError != nil {
		return s.MetadataError
	}
	if s.Client == nil {
		if s.Client, err = kgo.NewClient(s.Server.Metadata.Client...); err != nil {
			return err
		}
		s.closers = append(s.closers, s.Client.Close)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if s.Cluster, err = admin.Describe(ctx, s.Client); err != nil {
		return fmt.Errorf("%w; check that the broker runs, and %sremote.log.metadata.common.client.* for its address, TLS and SASL", err, config.MetadataPrefix)
	}
	return nil
}

// Connect reaches the cluster, and loads all segment metadata. It creates no topic. It can be called again.
func (s *Site) Connect(ctx context.Context) error {
	if err := s.Reach(ctx); err != nil {
		return err
	}
	return s.Load(ctx)
}

// Load is the second half of Connect.
func (s *Site) Load(ctx context.Context) error {
	if s.Metadata == nil {
		o := rlmm.Options{BrokerID: -1, Offload: s.Offload, Report: func(string, error) {}}
		if !s.Offload {
			o.Predecessor = rlmm.NewPredecessor(s.Client)
		}
		s.Metadata = rlmm.New(rlmm.NewTopic(s.Client, rlmm.TopicOptions{MustExist: true}), o)
	}
	return s.Metadata.Load(ctx)
}

// Probe tries the store for a few seconds.
func (s *Site) Probe(ctx context.Context, name string) error {
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := s.Bucket.Probe(probing, name)
	if err != nil && probing.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("the store at %s has not answered in %v; check the endpoint, the store and the network to it",
			cmp.Or(s.Storage.Directory, s.Storage.S3.Endpoint, "Amazon's endpoint"), probeTimeout)
	}
	return err
}

// Reader returns one whose cache is in dir, or with "" in memory. The broker's own cache is its daemon's alone.
func (s *Site) Reader(dir string) (*fetch.Reader, error) {
	o := s.Storage.Cache
	if o.Dir = dir; dir == "" {
		o.Limit = 128 << 20
	}
	cache, err := chunkcache.Open(o)
	if err != nil {
		return nil, err
	}
	reader := fetch.New(s.Bucket, cache, s.Storage.Fetch)
	s.closers = append(s.closers, func() {
		reader.Close()
		_ = cache.Close() // it only releases a lock
	})
	return reader, nil
}

// Close ends all that was opened.
func (s *Site) Close() {
	for _, closer := range s.closers {
		closer()
	}
}
