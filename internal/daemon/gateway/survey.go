package gateway

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// A survey is the [Logs] of the partitions of one request. It asks the brokers each question once for
// all of them, when the first needs the answer. The rest is done for each partition by itself, so that
// one whose metadata is not ready holds no other up.
type survey struct {
	metadata Metadata
	// began is after the broker's reply to the request.
	began rlmm.Moment

	resolved *lazy[map[partitionKey]Resolved]
	policies *lazy[map[string]TopicPolicy]
	bounds   *lazy[surveyedBounds]
}

type surveyedBounds struct {
	byPartition map[segment.Partition]PartitionBounds
	answered    rlmm.Moment
}

// survey makes no request yet. Those that it makes later end with ctx.
func (u Upstream) survey(ctx context.Context, keys []partitionKey) *survey {
	keys = slices.DeleteFunc(slices.Clone(keys), isInternal)
	s := &survey{metadata: u.Metadata, began: rlmm.Now()}
	s.resolved = newLazy(func() map[partitionKey]Resolved { return u.Cluster.Resolve(ctx, keys...) })
	s.policies = newLazy(func() map[string]TopicPolicy {
		var topics []string
		for _, p := range s.partitions() {
			topics = append(topics, p.Topic)
		}
		slices.Sort(topics)
		return u.Cluster.Policies(ctx, slices.Compact(topics)...)
	})
	s.bounds = newLazy(func() surveyedBounds {
		bounds := u.Cluster.Bounds(ctx, s.partitions()...)
		return surveyedBounds{byPartition: bounds, answered: rlmm.Now()}
	})
	return s
}

// isInternal reports whether key is of an internal topic, which is never offloaded.
func isInternal(key partitionKey) bool { return strings.HasPrefix(key.Topic, "__") }

// partitions returns those that exist.
func (s *survey) partitions() (partitions []segment.Partition) {
	for _, r := range s.resolved.get() {
		if r.Err == nil {
			partitions = append(partitions, r.Partition)
		}
	}
	return partitions
}

// Log implements [Logs], for the survey's partitions.
func (s *survey) Log(ctx context.Context, key partitionKey) (*Log, error) {
	log, err := s.findOffloaded(ctx, key)
	if log == nil || err != nil {
		return nil, err
	}
	policy := s.policies.get()[log.Partition.Topic]
	if policy.Err != nil {
		return nil, policy.Err
	}
	log.Compacted = policy.Compacted

	// The broker is asked first: whatever a trim had taken from it by then was recorded before.
	bounds := s.bounds.get()
	local := bounds.byPartition[log.Partition]
	if local.Err != nil {
		return nil, fmt.Errorf("ask the leader of %s for its offsets: %w", log.Partition, local.Err)
	}
	log.Local = local.Bounds
	log.History, err = s.metadata.HistorySince(ctx, log.Partition, bounds.answered)
	if err != nil {
		return nil, err
	}
	return log, nil
}

// logBefore is Log for a caller that has the leader's log start and its epoch from the broker's reply, and
// needs to know only what lies before. It leaves the other offsets of Local, and Compacted, unset.
func (s *survey) logBefore(ctx context.Context, key partitionKey, start segment.Epoch) (*Log, error) {
	log, err := s.findOffloaded(ctx, key)
	if log == nil || err != nil {
		return nil, err
	}
	log.Local = Bounds{Start: start.Start, StartEpoch: start.Epoch}
	log.History, err = s.metadata.HistorySince(ctx, log.Partition, s.began)
	if err != nil {
		return nil, err
	}
	return log, nil
}

// findOffloaded returns a Log with only its partition and its leader epoch, or nil if the partition is surely not offloaded.
func (s *survey) findOffloaded(ctx context.Context, key partitionKey) (*Log, error) {
	if isInternal(key) {
		return nil, nil
	}
	resolved := s.resolved.get()[key]
	if resolved.Err != nil {
		return nil, fmt.Errorf("look up a topic: %w", resolved.Err)
	}
	known, err := s.metadata.Knows(ctx, resolved.Partition)
	if err != nil {
		return nil, err
	}
	if !known {
		// The topic's settings count too, as the metadata may be seconds old, or lost.
		policy := s.policies.get()[resolved.Partition.Topic]
		if policy.Err != nil || !policy.Tiered {
			return nil, policy.Err
		}
	}
	return &Log{Partition: resolved.Partition, LeaderEpoch: resolved.LeaderEpoch}, nil
}

// A lazy is a value that is computed when it is first needed. Unlike with [sync.OnceValue], the
// other callers wait on a channel, so virtual time passes in a test while they do.
type lazy[T any] struct {
	compute chan func() T
	done    chan struct{}
	value   T
}

func newLazy[T any](compute func() T) *lazy[T] {
	l := &lazy[T]{compute: make(chan func() T, 1), done: make(chan struct{})}
	l.compute <- compute
	return l
}

func (l *lazy[T]) get() T {
	select {
	case compute := <-l.compute:
		l.value = compute()
		close(l.done)
	case <-l.done:
	}
	return l.value
}
