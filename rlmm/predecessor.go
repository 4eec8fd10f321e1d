package rlmm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/segment"
)

// PredecessorName is the topic of Kafka's own metadata manager.
const PredecessorName = "__remote_log_metadata"

// NewPredecessor returns the topic of Kafka's own metadata manager, for [Options.Predecessor]. It makes no request.
func NewPredecessor(client *kgo.Client) *Topic {
	t := NewTopic(client, TopicOptions{MustExist: true})
	t.name = PredecessorName
	return t
}

var (
	errFollowing = fmt.Errorf("%w: tierd follows %s, read-only, so copies and expiry wait; "+
		"once every broker runs tierd's metadata manager, run `tierd import --apply`", ErrNotReady, PredecessorName)
	errStalePredecessor = fmt.Errorf("%w: tierd has served this partition before, so %s is out of date; "+
		"run `tierd import --from-bucket`", ErrLost, PredecessorName)
)

// A predecessor is the state of that topic. To follow it is to answer queries from it, and to refuse writes.
// Until the import, every partition that has no claim follows it: also one that it does
// not know, which a broker that has not switched yet may lead tomorrow.
type predecessor struct {
	mu sync.Mutex
	// shards is nil until the topic has been found to hold records.
	shards []*shard
	// followed has the shard of each partition that has begun to follow.
	followed map[partitionKey]*shard
}

// predecessorShards returns nil if there is nothing to follow. The caller has read the first shard, which records the import.
func (c *Client) predecessorShards(ctx context.Context) ([]*shard, error) {
	log := c.opts.Predecessor
	if log == nil || c.imported() {
		return nil, nil
	}
	c.predecessor.mu.Lock()
	shards := c.predecessor.shards
	c.predecessor.mu.Unlock()
	if shards != nil {
		return shards, nil
	}
	shape, err := log.Describe(ctx)
	if errors.Is(err, ErrNoTopic) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	used, err := wasWrittenTo(ctx, log, shape)
	if err != nil || !used {
		return nil, err
	}
	c.predecessor.mu.Lock()
	defer c.predecessor.mu.Unlock()
	// Another caller may have added the shards meanwhile.
	for i := len(c.predecessor.shards); i < len(shape.Leaders); i++ {
		c.predecessor.shards = append(c.predecessor.shards, newPredecessorShard(log, shape.ID, int32(i)))
	}
	return c.predecessor.shards, nil
}

func wasWrittenTo(ctx context.Context, log Log, shape Shape) (bool, error) {
	for i := range shape.Leaders {
		end, err := log.End(ctx, int32(i))
		if err != nil {
			return false, err
		}
		if end != 0 {
			return true, nil
		}
	}
	return false, nil
}

func newPredecessorShard(log Log, topic segment.UUID, number int32) *shard {
	s := &shard{
		log:           log,
		topic:         topic,
		number:        number,
		isPredecessor: true,
		hideFrom:      segment.DeleteFinished,
		syncing:       semaphore.NewWeighted(1),
		reading:       semaphore.NewWeighted(1),
		// That topic has a retention of its own, so its state never goes stale, and a loss is not reported.
		maxAge: math.MaxInt64,
		onLoss: func(error) {},
	}
	s.reset()
	return s
}

// imported reports whether the import of the predecessor has been recorded.
func (c *Client) imported() (done bool) {
	for _, s := range c.usableShards() {
		s.mu.RLock()
		done = done || s.imported
		s.mu.RUnlock()
	}
	return done
}

// beginFollowing reports whether id follows the predecessor from now on.
func (m *Manager) beginFollowing(ctx context.Context, id segment.Partition) (bool, error) {
	shards, err := m.predecessorShards(ctx)
	if shards == nil {
		return false, err
	}
	if m.opts.Bucket != nil {
		// The record of the import may have been lost with our topic. A descriptor still shows that tierd has served id.
		served, err := m.opts.Bucket.HasDescriptor(ctx, id)
		if err != nil {
			return false, err
		}
		if served {
			return false, errStalePredecessor
		}
	}
	s := shards[kafkaShard(id, len(shards))]
	if err := s.sync(ctx); err != nil {
		return false, err
	}
	m.predecessor.mu.Lock()
	defer m.predecessor.mu.Unlock()
	m.predecessor.followed[keyOf(id)] = s
	return true, nil
}

// followedShardOf returns the predecessor's shard that answers for id while that has no claim, or nil.
func (c *Client) followedShardOf(id segment.Partition) *shard {
	c.predecessor.mu.Lock()
	defer c.predecessor.mu.Unlock()
	return c.predecessor.followed[keyOf(id)]
}

// followedShards returns the predecessor's shards that are loaded. After the import it lets them go.
func (c *Client) followedShards() (shards []*shard) {
	imported := c.imported()
	c.predecessor.mu.Lock()
	defer c.predecessor.mu.Unlock()
	if imported {
		c.predecessor.shards = nil
		clear(c.predecessor.followed)
	}
	for _, s := range c.predecessor.shards {
		if !errors.Is(s.checkViewable(), errLoading) {
			shards = append(shards, s)
		}
	}
	return shards
}
