package tiering

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/retry"
	"github.com/tierd/tierd/segment"
)

const (
	// leadersMaxAge is how often all topics are forgotten, so that deleted ones take no memory.
	leadersMaxAge = 10 * time.Minute
	// A question that fails is repeated for leaderTimeout, which is enough for a broker to act on an election.
	leaderTimeout    = 300 * time.Millisecond
	leaderRetryPause = 100 * time.Millisecond
)

// Leaders asks the leaders of the partitions that a broker has. A broker describes only whole topics,
// so Leaders does that once for a topic, and again only when a question has failed.
//
// A deposed leader may not know that it is, and would answer from its old log. So the
// broker itself must confirm each time that it is still in the leader epoch that is remembered.
type Leaders struct {
	broker Broker
	// describing is held while a topic is described, so that those who need it at once share the answer.
	describing *semaphore.Weighted

	mu     sync.Mutex
	topics map[segment.UUID]*admin.Topic
	since  time.Time
}

// NewLeaders returns the Leaders of b's partitions. It makes no request.
func NewLeaders(b Broker) *Leaders {
	return &Leaders{broker: b, describing: semaphore.NewWeighted(1), topics: map[segment.UUID]*admin.Topic{}, since: time.Now()}
}

// EndOfEpoch is that of [admin.Client], as the leader that the broker knows answers it.
func (l *Leaders) EndOfEpoch(ctx context.Context, p segment.Partition, epoch int32) (last int32, end int64, err error) {
	var failed *admin.Topic
	err = retry.Do(ctx, leaderTimeout, leaderRetryPause, func() error {
		topic, err := l.topicOf(ctx, p, failed)
		if err == nil {
			last, end, err = l.askLeader(ctx, topic, p, epoch)
			failed = topic
		}
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			return retry.Permanent(err)
		}
		return err
	})
	return last, end, err
}

func (l *Leaders) askLeader(ctx context.Context, topic *admin.Topic, p segment.Partition, epoch int32) (last int32, end int64, err error) {
	if p.Index < 0 || int(p.Index) >= len(topic.Partitions) {
		return 0, 0, kerr.UnknownTopicOrPartition
	}
	leader := admin.Leader{Broker: topic.Partitions[p.Index].Leader, Epoch: topic.Partitions[p.Index].LeaderEpoch}
	if leader.Broker < 0 {
		return 0, 0, kerr.LeaderNotAvailable
	}
	last, end, err = l.broker.Admin.EndOfEpoch(ctx, admin.Leader{Broker: l.broker.ID, Epoch: leader.Epoch}, p, epoch)
	followsInThatEpoch := leader.Broker != l.broker.ID && errors.Is(err, kerr.NotLeaderForPartition)
	if !followsInThatEpoch {
		return last, end, err
	}
	return l.broker.Admin.EndOfEpoch(ctx, leader, p, epoch)
}

// topicOf returns the remembered topic of p. If there is none, or it is the one that has failed, the broker describes it.
func (l *Leaders) topicOf(ctx context.Context, p segment.Partition, failed *admin.Topic) (*admin.Topic, error) {
	if known := l.remembered(p.TopicID); known != nil && known != failed {
		return known, nil
	}
	if err := l.describing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.describing.Release(1)
	if known := l.remembered(p.TopicID); known != nil && known != failed {
		return known, nil
	}
	topic, err := l.broker.Admin.Topic(ctx, l.broker.ID, p)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.topics[p.TopicID] = &topic
	return &topic, nil
}

func (l *Leaders) remembered(id segment.UUID) *admin.Topic {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) > leadersMaxAge {
		l.since = time.Now()
		clear(l.topics)
	}
	return l.topics[id]
}
