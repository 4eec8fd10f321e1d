package rlmm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/segment"
)

// Load reads all that has been acknowledged, of the predecessor too unless that
// was imported. A topic that is missing holds nothing.
func (c *Client) Load(ctx context.Context) error {
	if err := c.refresh(ctx); err != nil && !errors.Is(err, ErrNoTopic) {
		return err
	}
	shards, err := c.predecessorShards(ctx)
	if err != nil {
		return err
	}
	return c.syncAll(ctx, shards)
}

// refresh notices changes to the topic, and reads what other brokers wrote.
func (c *Client) refresh(ctx context.Context) error {
	shards, err := c.refreshShards(ctx)
	if err != nil {
		for _, s := range c.usableShards() {
			s.silence.Store(&err)
		}
		return err
	}
	return c.syncAll(ctx, slices.Concat(shards, c.followedShards()))
}

// syncAll brings shards up to date, and fails if one of them cannot be viewed then.
func (c *Client) syncAll(ctx context.Context, shards []*shard) error {
	since := Now()
	var g errgroup.Group
	g.SetLimit(parallelShards)
	for _, s := range shards {
		g.Go(func() error {
			c.syncUnchanged(ctx, s, since)
			if err := s.syncSince(ctx, since); err != nil {
				return err
			}
			return s.checkViewable()
		})
	}
	return g.Wait()
}

// refreshShards describes the topic, and opens its shards if the topic is new to us.
func (c *Client) refreshShards(ctx context.Context) ([]*shard, error) {
	shape, err := c.log.Describe(ctx)
	c.mu.Lock()
	shards := c.shards
	c.mu.Unlock()
	if err != nil && shards != nil && !errors.Is(err, ErrUnsafe) {
		return nil, err // What we have read is still valid, and is still served.
	}
	isNewTopic := err == nil && (shards == nil || shards[0].topic != shape.ID)
	if isNewTopic {
		if shards != nil {
			c.handleLoss(fmt.Errorf("%w: it was deleted, and has been created again", ErrLost))
			c.setShards(nil, nil, errLoading)
		}
		shards, err = c.openShards(ctx, shape)
	}
	c.setShards(shards, shape.Leaders, err)
	return shards, err
}

// setShards wakes the callers that wait in awaitShards.
func (c *Client) setShards(shards []*shard, leaders []int32, topicErr error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shards = shards
	c.leaders = leaders
	c.topicErr = topicErr
	close(c.changed)
	c.changed = make(chan struct{})
}

// openShards reads the layout record, or writes it. With it, shards that are
// added to the topic later stay unused, and no partition changes its shard.
func (c *Client) openShards(ctx context.Context, shape Shape) ([]*shard, error) {
	shards := c.newShards(shape)
	first := shards[0]
	if err := first.sync(ctx); err != nil {
		return nil, err
	}
	if first.layout == 0 {
		layout := c.newEvent(layoutKind, segment.ID{})
		layout.shards = int32(len(shards))
		if err := first.write(ctx, layout); err != nil {
			return nil, err
		}
	}
	if first.layout < 1 || int(first.layout) > len(shards) {
		return nil, fmt.Errorf("%w: its records are spread over %d partitions, and it has %d", ErrUnsafe, first.layout, len(shards))
	}
	return shards[:first.layout], nil
}

func (c *Client) newShards(shape Shape) []*shard {
	hideFrom := segment.DeleteFinished
	if c.opts.Bucket != nil {
		hideFrom = segment.DeleteStarted // From that state on, a segment is the sweeper's.
	}
	mode := pluginMode
	if c.opts.Offload {
		mode = offloadMode
	}
	shards := make([]*shard, len(shape.Leaders))
	for i := range shards {
		shards[i] = &shard{
			log:      c.log,
			topic:    shape.ID,
			number:   int32(i),
			mode:     mode,
			hideFrom: hideFrom,
			maxAge:   shape.TombstoneRetention / 2,
			onLoss:   c.handleLoss,
			syncing:  semaphore.NewWeighted(1),
			reading:  semaphore.NewWeighted(1),
		}
		shards[i].first = shards[0]
		shards[i].reset()
	}
	return shards
}

// handleLoss remembers and reports that the topic has lost records.
func (c *Client) handleLoss(err error) {
	c.mu.Lock()
	if c.firstLoss == nil {
		c.firstLoss = err
	}
	c.losses++
	c.mu.Unlock()

	c.predecessor.mu.Lock()
	clear(c.predecessor.followed) // A partition whose claim was lost must not fall back on the predecessor.
	c.predecessor.mu.Unlock()

	c.opts.Report("keeping "+TopicName+" whole", err)
}
