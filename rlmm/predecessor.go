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

// NewPredecessor returns that topic, for [Options.Predecessor]. It makes no request.
func NewPredecessor(client *kgo.Client) *Topic {
	t := NewTopic(client, TopicOptions{MustExist: true})
	t.name = PredecessorName
	return t
}

var (
	errFollowing = fmt.Errorf("%w: tierd follows %s, read-only, so copies and expiry wait; once every broker runs tierd's metadata manager, run `tierd import --apply`",
		ErrNotReady, PredecessorName)
	errStalePredecessor = fmt.Errorf("%w: tierd has served this partition before, so %s is out of date; run `tierd import --from-bucket`", ErrLost, PredecessorName)
)

// A predecessor is followed until the import, by every partition that has no
// claim: also by one that it does not know, which a broker that has not
// switched yet may lead tomorrow.
type predecessor struct {
	mu       sync.Mutex
	shards   []*shard // nil until it has been found to hold records
	followed map[partitionKey]*shard
}

// predecessorShards returns none if there is nothing to follow. The caller has read the first shard.
func (m *Manager) predecessorShards(ctx context.Context) ([]*shard, error) {
	if m.opts.Predecessor == nil || m.imported() {
		return nil, nil
	}
	m.old.mu.Lock()
	shards := m.old.shards
	m.old.mu.Unlock()
	if shards != nil {
		return shards, nil
	}
	shape, err := m.opts.Predecessor.Describe(ctx)
	if errors.Is(err, ErrNoTopic) {
		return nil, nil
	}
	var end int64
	for i := 0; i < len(shape.Leaders) && end == 0 && err == nil; i++ {
		end, err = m.opts.Predecessor.End(ctx, int32(i))
	}
	if err != nil || end == 0 {
		return nil, err
	}
	m.old.mu.Lock()
	defer m.old.mu.Unlock()
	for i := len(m.old.shards); i < len(shape.Leaders); i++ {
		s := &shard{
			log: m.opts.Predecessor, topic: shape.ID, number: int32(i), foreign: true, hideFrom: segment.DeleteFinished,
			maxAge: math.MaxInt64, onLoss: func(error) {}, reading: semaphore.NewWeighted(1), // its retention is its own affair
		}
		s.reset()
		m.old.shards = append(m.old.shards, s)
	}
	return m.old.shards, nil
}

func (m *Manager) imported() (done bool) {
	for _, s := range m.usableShards(false) {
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
	if m.opts.Bucket != nil { // the record of the import may have been lost with our topic
		if noted, err := m.opts.Bucket.Noted(ctx, id); err != nil {
			return false, err
		} else if noted {
			return false, errStalePredecessor
		}
	}
	s := shards[kafkaShard(id, len(shards))]
	if err := s.sync(ctx); err != nil {
		return false, err
	}
	m.old.mu.Lock()
	defer m.old.mu.Unlock()
	m.old.followed[keyOf(id)] = s
	return true, nil
}

// followedBy returns the predecessor's shard that answers for id while that has no claim, or nil.
func (m *Manager) followedBy(id segment.Partition) *shard {
	m.old.mu.Lock()
	defer m.old.mu.Unlock()
	return m.old.followed[keyOf(id)]
}

// followedShards returns those in use. After the import it lets them go.
func (m *Manager) followedShards() (shards []*shard) {
	imported := m.imported()
	m.old.mu.Lock()
	defer m.old.mu.Unlock()
	if imported {
		m.old.shards = nil
		clear(m.old.followed)
	}
	for _, s := range m.old.shards {
		if !errors.Is(s.view(func() error { return nil }), errLoading) {
			shards = append(shards, s)
		}
	}
	return shards
}
