package rlmm

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/segment"
)

// Mostly a sync finds that nothing has happened. A caller that needs many shards learns that for all shards of
// one leader at once. That is only a short cut: a shard of which there is any doubt is then synced by itself.

// unchangedTimeout is short, as the time is lost if the leader does not answer.
const unchangedTimeout = time.Second

// An unchangedFinder is a [Log] that can ask about many shards at once.
type unchangedFinder interface {
	// Unchanged returns the log start of each shard that broker leads, for which End would return
	// the offset of its cursor, and a Read from there would then succeed. It leaves out any other.
	Unchanged(ctx context.Context, topic segment.UUID, broker int32, cursors map[int32]Cursor) map[int32]int64
}

// A leaderCheck lets the callers that need shards of one leader share a question to it.
type leaderCheck struct {
	// asking is held during a question, and guards began, which is when the last one was asked.
	asking *semaphore.Weighted
	began  Moment
}

// syncUnchanged counts as a sync for the shards that have the leader of wanted, and to which nothing has happened.
func (c *Client) syncUnchanged(ctx context.Context, wanted *shard, since Moment) {
	finder, canAsk := c.log.(unchangedFinder)
	if !canAsk || wanted.isSyncedSince(since) || wanted.silence.Load() != nil {
		return
	}
	leader, shards, check := c.shardsBeside(wanted)
	if check == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, unchangedTimeout)
	defer cancel()
	if err := check.asking.Acquire(ctx, 1); err != nil {
		return
	}
	defer check.asking.Release(1)
	if check.began > since {
		return
	}

	check.began = Now()
	beganAt := wallClock()
	cursors := map[int32]Cursor{}
	for _, s := range shards {
		s.mu.RLock()
		cursors[s.number] = s.reached
		s.mu.RUnlock()
	}
	starts := finder.Unchanged(ctx, wanted.topic, leader, cursors)
	for _, s := range shards {
		start, isUnchanged := starts[s.number]
		if isUnchanged && s.confirm(cursors[s.number], start, beganAt) {
			s.synced.Store(uint64(check.began))
		}
	}
}

// shardsBeside returns the leader of wanted, with all its shards and its check. The check is nil if wanted is not one of our usable shards.
func (c *Client) shardsBeside(wanted *shard) (leader int32, shards []*shard, check *leaderCheck) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topicErr != nil || int(wanted.number) >= len(c.shards) || c.shards[wanted.number] != wanted {
		return 0, nil, nil
	}
	leader = c.leaders[wanted.number]
	for i, s := range c.shards {
		if c.leaders[i] == leader {
			shards = append(shards, s)
		}
	}
	if c.leaderChecks[leader] == nil {
		c.leaderChecks[leader] = &leaderCheck{asking: semaphore.NewWeighted(1)}
	}
	return leader, shards, c.leaderChecks[leader]
}

// confirm counts a read that has found nothing after cursor, unless catchUp would have had more to do.
func (s *shard) confirm(cursor Cursor, logStart int64, began time.Time) bool {
	if !s.reading.TryAcquire(1) {
		return false
	}
	defer s.reading.Release(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	isSame := s.loaded && s.cursor == cursor && s.logStart == logStart
	isStale := began.Sub(s.lastRead) > s.maxAge
	if !isSame || isStale || s.mustWithdrawClaims {
		return false
	}
	s.lastRead = began
	s.silence.Store(nil)
	return true
}
