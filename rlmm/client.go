package rlmm

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/segment"
)

// commandID stands for the broker in the records that a command writes.
const commandID = -1

// A Client reads and writes the metadata. It never begins to tier a partition, and is safe for concurrent use.
//
// A command has one of its own, from [NewClient]. That does nothing in the background, so where a method
// answers "as of a few seconds ago", it answers from what [Client.Load] or a later call has read.
// The Client inside a [Manager] is kept up to date by [Manager.Run].
type Client struct {
	log  Log
	opts Options
	// inManager says that a Manager reads the topic in the background, so that it is worth waiting for.
	inManager bool

	predecessor predecessor

	// checkingStore is held while the store is compared with the metadata.
	checkingStore *semaphore.Weighted

	// incomplete is the partition of which a copy of the store has last lacked a segment, or nil.
	incomplete atomic.Pointer[segment.Partition]
	// listedHolds are those that the bucket has last shown, or nil.
	listedHolds atomic.Pointer[Holds]

	// listingDescriptors guards descriptors.
	listingDescriptors *semaphore.Weighted
	descriptors        descriptorListing

	mu        sync.Mutex
	shards    []*shard      // They are nil until the topic has been described.
	leaders   []int32       // These are the brokers that lead the shards.
	topicErr  error         // While it is set, nothing is served.
	changed   chan struct{} // It is closed and replaced whenever the three above are set.
	losses    int           // It counts how often records were lost.
	firstLoss error
	verdict   storeVerdict
	// leaderChecks are by broker.
	leaderChecks map[int32]*leaderCheck
}

// NewClient returns a Client on log, for a command. It makes no request.
func NewClient(log Log, o Options) *Client {
	o.BrokerID = commandID
	return newClient(log, o)
}

func newClient(log Log, o Options) *Client {
	if o.Report == nil {
		o.Report = func(work string, err error) {
			if err != nil {
				slog.Warn(work+" failed", "cause", err)
			}
		}
	}
	o.UnexplainedGrace = cmp.Or(o.UnexplainedGrace, DefaultUnexplainedGrace)
	return &Client{
		log:                log,
		opts:               o,
		predecessor:        predecessor{followed: map[partitionKey]*shard{}},
		checkingStore:      semaphore.NewWeighted(1),
		listingDescriptors: semaphore.NewWeighted(1),
		leaderChecks:       map[int32]*leaderCheck{},
		topicErr:           errLoading,
		changed:            make(chan struct{}),
	}
}

// isCommand tells a command from a broker's daemon. A command never binds a store by itself, and removes no end objects.
func (c *Client) isCommand() bool { return c.opts.BrokerID == commandID }

// newEvent returns a record of the given kind that this broker or command writes now.
func (c *Client) newEvent(k kind, id segment.ID) event {
	return event{kind: k, meta: segment.Metadata{ID: id, BrokerID: c.opts.BrokerID, EventTime: time.Now().UnixMilli()}}
}

// writeTo writes events to the shard of p, whether or not p is served.
func (c *Client) writeTo(ctx context.Context, p segment.Partition, events ...event) error {
	s, err := c.shardOf(ctx, p)
	if err != nil {
		return err
	}
	return s.write(ctx, events...)
}

// pickShard returns the shard that holds the records of p. The choice is part of the stored format.
func pickShard(shards []*shard, p segment.Partition) *shard {
	key := kbin.AppendInt32(p.TopicID[:], p.Index)
	return shards[crc32.ChecksumIEEE(key)%uint32(len(shards))]
}

func (c *Client) shardOf(ctx context.Context, p segment.Partition) (*shard, error) {
	shards, err := c.awaitShards(ctx)
	if err != nil {
		return nil, err
	}
	return pickShard(shards, p), nil
}

// syncedShardOf returns the shard of p, with all that was acknowledged before the call.
func (c *Client) syncedShardOf(ctx context.Context, p segment.Partition) (*shard, error) {
	s, err := c.shardOf(ctx, p)
	if err != nil {
		return nil, err
	}
	if err := s.sync(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// syncedFirstShard returns the shard for the records that concern no single partition, with all that was acknowledged before the call.
func (c *Client) syncedFirstShard(ctx context.Context) (*shard, error) {
	shards, err := c.awaitShards(ctx)
	if err != nil {
		return nil, err
	}
	return shards[0], shards[0].sync(ctx)
}

// awaitShards returns the shards. Inside a Manager it waits for them, unless the topic is unsafe or missing.
func (c *Client) awaitShards(ctx context.Context) ([]*shard, error) {
	for {
		c.mu.Lock()
		shards := c.shards
		err := c.topicErr
		changed := c.changed
		c.mu.Unlock()
		if err == nil {
			return shards, nil
		}
		worthWaiting := c.inManager && !errors.Is(err, ErrUnsafe) && !errors.Is(err, ErrNoTopic)
		if !worthWaiting || ctx.Err() != nil {
			return nil, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// usableShards returns all shards, or nil while the topic is not served. It never waits.
func (c *Client) usableShards() []*shard {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topicErr != nil {
		return nil
	}
	return slices.Clone(c.shards)
}

// ledShards returns the usable shards that this broker leads.
func (c *Client) ledShards() (led []*shard) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topicErr != nil {
		return nil
	}
	for i, s := range c.shards {
		if c.leaders[i] == c.opts.BrokerID {
			led = append(led, s)
		}
	}
	return led
}

// LeadsFirstShard reports whether this broker led partition 0 of the topic a few seconds ago. Mostly, one broker of a cluster does.
func (c *Client) LeadsFirstShard() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.topicErr == nil && c.leaders[0] == c.opts.BrokerID
}

// readableShards returns our shards, and then the predecessor's that are in use. Our topic need not exist.
func (c *Client) readableShards() ([]*shard, error) {
	c.mu.Lock()
	err := c.topicErr
	c.mu.Unlock()
	if err != nil && !errors.Is(err, ErrNoTopic) {
		return nil, err
	}
	return append(c.usableShards(), c.followedShards()...), nil
}
