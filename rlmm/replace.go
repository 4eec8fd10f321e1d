package rlmm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierd/tierd/segment"
)

// abandonAttemptTimeout bounds the record by which a replacement that has failed gives itself up.
const abandonAttemptTimeout = 5 * time.Second

// ErrOvertaken means that a segment has expired or been replaced, or that another replacement of it has begun.
var ErrOvertaken = errors.New("it has expired meanwhile, or another command has taken it over; run this again")

// A Replacement is a new segment that is to take the place of a finished one.
type Replacement struct {
	Old segment.Metadata
	// New has the offsets and the epochs of Old, and an id from [segment.UUID.Successor].
	New segment.Metadata
	// Store writes the objects of New, reads them back, and returns its custom metadata.
	Store func(context.Context) (custom []byte, err error)
	// KeepsOld gives the old objects the unexplained grace. Otherwise they go within a minute, whatever the graces are.
	KeepsOld bool
}

// Replace records the start of r, stores it, and records its finish, which is the one record that puts it in the old segment's place.
// After an error, or a crash, one of the two stands, and the other is garbage. Every daemon must know of replacements: see [Client.CallDaemons].
func (c *Client) Replace(ctx context.Context, r Replacement) error {
	if err := c.checkMayReplace(ctx, r); err != nil {
		return err
	}
	start := event{kind: startKind, meta: r.New}
	start.meta.BrokerID = c.opts.BrokerID
	start.meta.EventTime = time.Now().UnixMilli()
	start.meta.State = segment.CopyStarted
	start.meta.Custom = nil
	err := c.writeTo(ctx, r.New.ID.Partition, start)
	if err == nil {
		err = c.abandonRivals(ctx, r)
	}
	var custom []byte
	if err == nil {
		custom, err = r.Store(ctx)
	}
	if err == nil {
		err = c.checkMayReplace(ctx, r)
	}
	if err == nil {
		_, err = c.openFamily(ctx, r)
	}
	if err != nil {
		c.giveUp(ctx, start)
		return err
	}
	return c.finishReplacement(ctx, r, custom)
}

func (c *Client) checkMayReplace(ctx context.Context, r Replacement) error {
	if err := c.ConfirmStore(ctx); err != nil {
		return err
	}
	if err := c.CheckNotPaused(); err != nil {
		return err
	}
	var isStored bool
	_, err := c.queryOurs(ctx, r.Old.ID.Partition, func(p *partition) {
		old := p.entries[r.Old.ID.UUID]
		isStored = old != nil && old.stored()
	})
	if err == nil && !isStored {
		return ErrOvertaken
	}
	return err
}

// queryOurs is queryServed, with all that was acknowledged before the call, for a partition that does not follow the predecessor.
func (c *Client) queryOurs(ctx context.Context, id segment.Partition, look func(*partition)) (*shard, error) {
	s, err := c.queryServed(ctx, id, Now(), look)
	if err == nil && s.isPredecessor {
		err = errFollowing
	}
	if err != nil {
		return nil, notReady(id, err)
	}
	return s, nil
}

// openFamily returns the rest of the replacement's family. It fails unless the replacement is open, and the old segment is stored.
func (c *Client) openFamily(ctx context.Context, r Replacement) (family []entry, _ error) {
	_, err := c.queryOurs(ctx, r.New.ID.Partition, func(p *partition) {
		own := p.entries[r.New.ID.UUID]
		old := p.entries[r.Old.ID.UUID]
		if own == nil || old == nil || !own.open() || !old.stored() {
			return
		}
		for _, other := range p.family(own) {
			family = append(family, *other)
		}
	})
	if err == nil && family == nil {
		return nil, ErrOvertaken
	}
	return family, err
}

// abandonRivals comes after the start record. Of two replacements, the later to start thus sees the other, and
// either abandons it or finds it finished. So at most one finishes. It also ends the attempts of commands that were killed.
func (c *Client) abandonRivals(ctx context.Context, r Replacement) error {
	family, err := c.openFamily(ctx, r)
	var events []event
	for _, other := range family {
		if other.isOpenReplacement() {
			events = append(events, c.newEvent(abandonKind, segment.ID{Partition: r.New.ID.Partition, UUID: other.uuid}))
		}
	}
	if events == nil {
		return err
	}
	if err := c.writeTo(ctx, r.New.ID.Partition, events...); err != nil {
		return err
	}
	_, err = c.openFamily(ctx, r)
	return err
}

// giveUp makes garbage of a replacement whose finish was never written. If it was swept while this process was frozen,
// objects may have been written since, so it is recorded again. After a failure here, the sweeper gives it up later.
func (c *Client) giveUp(ctx context.Context, start event) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonAttemptTimeout)
	defer cancel()
	facts, err := c.readCopy(ctx, start.meta.ID)
	if err != nil || facts.has(finishKind) {
		return
	}
	events := []event{c.newEvent(abandonKind, start.meta.ID)}
	if !facts.has(startKind) {
		events = append(events, start)
	}
	_ = facts.shard.write(ctx, events...)
}

// finishReplacement is never repeated: compaction would keep only the second record, and the order of the records decides what stands.
func (c *Client) finishReplacement(ctx context.Context, r Replacement, custom []byte) error {
	id := r.New.ID.Partition
	var events []event
	if r.KeepsOld {
		events = append(events, c.newEvent(unexplainedKind, r.Old.ID))
	}
	// The finish keeps the broker and the time of the old segment's, as it says when the records were tiered.
	finish := Update{Segment: r.New.ID.UUID, State: segment.CopyFinished, BrokerID: r.Old.BrokerID, EventTime: r.Old.EventTime, Custom: custom}
	if err := c.writeTo(ctx, id, append(events, finish.event(id))...); err != nil {
		return fmt.Errorf("record the finish of %s: %w", r.New.ID, err)
	}
	var hasFinished bool
	var afterLastFinish int64
	s, err := c.queryOurs(ctx, id, func(p *partition) {
		own := p.entries[r.New.ID.UUID]
		hasFinished = own != nil && own.has(startKind) && own.finished()
		afterLastFinish = p.afterLastFinish
	})
	if err != nil {
		return err
	}
	if !hasFinished {
		return ErrOvertaken
	}
	return c.ensureEndObject(ctx, s, afterLastFinish)
}

// Unsettled returns the superseded segments of id of which the bucket may not show that yet, as of a few seconds ago.
func (c *Client) Unsettled(id segment.Partition) (segments []segment.UUID, err error) {
	err = c.inspect(id, func(p *partition) {
		for e := range p.replacing {
			if e.isUnsettled() {
				segments = append(segments, e.uuid)
			}
		}
	})
	return segments, err
}

// mayStand reports whether e is a replacement that is not known as finished, while an older segment is stored. If
// the bucket takes it to stand, its finish may have been lost, and the older segment's objects may be gone.
func (p *partition) mayStand(e *entry) bool {
	return e.uuid.IsReplacement() && !e.finished() && p.storedIn(e) != nil
}

// checkNoneStands is checkDoesNotStand for all replacements of id that may.
func (c *Client) checkNoneStands(ctx context.Context, s *shard, id segment.Partition) error {
	var doubted []segment.Metadata
	err := s.view(func() error {
		p := s.partitionOrEmpty(id)
		for e := range p.pending {
			if e.open() && p.mayStand(e) {
				doubted = append(doubted, p.metadata(e))
			}
		}
		return nil
	})
	for _, md := range doubted {
		if err == nil {
			err = c.checkDoesNotStand(ctx, md)
		}
	}
	return err
}

func (c *Client) checkDoesNotStand(ctx context.Context, md segment.Metadata) error {
	stands, err := c.opts.Bucket.Stands(ctx, md)
	if stands {
		return fmt.Errorf("the bucket holds its segment %s in the place of an older one, %w", md.ID.UUID, errUnknownSegment)
	}
	return err
}
