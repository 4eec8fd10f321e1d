package rlmm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/segment"
)

// copyPatience is how long an open copy may rest between its steps. A broker
// takes them at once, unless it has crashed or lost the leadership.
const copyPatience = 20 * time.Second

// copies are the open copies of this broker. Only their starter knows when it
// has stopped writing, so only it abandons them.
type copies struct {
	mu   sync.Mutex
	byID map[segment.ID]*openCopy
}

type openCopy struct {
	step *semaphore.Weighted // held during an upload, a finish or an abandonment; guards the rest

	deadline time.Time
	uploaded *segment.Metadata // set once objects may exist
}

func (c *copies) track(id segment.ID) *openCopy {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID[id] == nil {
		c.byID[id] = &openCopy{step: semaphore.NewWeighted(1), deadline: time.Now().Add(copyPatience)}
	}
	return c.byID[id]
}

func (c *copies) forget(id segment.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byID, id)
}

// lookUp returns a copy of id's entry, which has no records if it is unknown.
func (m *Manager) lookUp(ctx context.Context, id segment.ID, fresh bool) (s *shard, e entry, err error) {
	s, err = m.query(ctx, id.Partition, fresh, func(p *partition) {
		if found := p.entries[id.UUID]; found != nil {
			e = *found
		}
	})
	return s, e, err
}

// Start records that a copy begins. It must come before the first byte is
// uploaded. A copy that then makes no progress is abandoned, and swept.
func (m *Manager) Start(ctx context.Context, md segment.Metadata) error {
	if err := md.Validate(); err != nil {
		return fmt.Errorf("start %s: %w", md.ID, err)
	}
	if md.State != segment.CopyStarted {
		return fmt.Errorf("start %s: its state is %d, not CopyStarted", md.ID, md.State)
	}
	s, e, err := m.lookUp(ctx, md.ID, false)
	if err != nil || e.records != 0 {
		return err
	}
	if err := s.write(ctx, event{kind: startKind, meta: md}); err != nil {
		return fmt.Errorf("record the start of %s: %w", md.ID, err)
	}
	return nil
}

// step runs one step of a copy that is still under way. If that fails, the
// copy is abandoned soon after.
func (m *Manager) step(ctx context.Context, id segment.ID, do func(*openCopy, *shard, entry) error) error {
	c := m.copies.track(id)
	if err := c.step.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.step.Release(1)
	s, e, err := m.lookUp(ctx, id, false)
	if err == nil && !e.has(startKind) {
		s, e, err = m.lookUp(ctx, id, true)
	}
	if err == nil {
		err = do(c, s, e)
	}
	if c.deadline = time.Now(); err == nil {
		c.deadline = c.deadline.Add(copyPatience)
	}
	return err
}

var errGone = errors.New("the copy has been deleted or abandoned, and must be made again")

// Upload calls upload, which writes the objects of a copy that has been
// started. The copy is not abandoned while it runs. If md has a transaction
// index that the start did not, that is recorded first.
func (m *Manager) Upload(ctx context.Context, md segment.Metadata, upload func() error) error {
	return m.step(ctx, md.ID, func(c *openCopy, s *shard, e entry) error {
		if !e.has(startKind) || e.state() != segment.CopyStarted {
			return fmt.Errorf("upload %s: %w", md.ID, errGone)
		}
		if e.txnIndexEmpty && !md.TxnIndexEmpty {
			md.State = segment.CopyStarted
			if err := s.write(ctx, event{kind: startKind, meta: md}); err != nil {
				return fmt.Errorf("record the transaction index of %s: %w", md.ID, err)
			}
		}
		c.uploaded = &md
		return upload()
	})
}

// An Update is a change of state, as Kafka's RemoteLogSegmentMetadataUpdate is.
type Update struct {
	Segment   segment.UUID
	State     segment.State
	BrokerID  int32
	EventTime int64
	Custom    []byte
}

func (u Update) event(p segment.Partition) event {
	return event{kind: kindOf(u.State), meta: segment.Metadata{
		ID: segment.ID{Partition: p, UUID: u.Segment}, BrokerID: u.BrokerID, EventTime: u.EventTime, Custom: u.Custom,
	}}
}

// Finish records that a copy is whole. It fails unless the segment then reads
// back as finished: on success the caller may delete its local copy.
func (m *Manager) Finish(ctx context.Context, p segment.Partition, u Update) error {
	id := segment.ID{Partition: p, UUID: u.Segment}
	u.State = segment.CopyFinished
	err := m.step(ctx, id, func(_ *openCopy, s *shard, e entry) (err error) {
		if e.has(startKind) && e.state() == segment.CopyStarted {
			if err := s.write(ctx, u.event(p)); err != nil {
				return err
			}
		}
		if _, e, err = m.lookUp(ctx, id, false); err == nil && (!e.has(startKind) || e.state() != segment.CopyFinished) {
			return errGone
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("record the finish of %s: %w", id, err)
	}
	m.copies.forget(id)
	return nil
}

// abandonFailed abandons this broker's copies that have failed or stalled,
// those from before a restart too.
func (m *Manager) abandonFailed(ctx context.Context) error {
	for _, s := range m.usableShards(false) {
		_ = s.view(func() error { // follow reports a shard that cannot be viewed
			for _, p := range s.partitions {
				for e := range p.pending {
					if m.opts.Bucket != nil && e.open() && e.starter == m.opts.BrokerID {
						m.copies.track(segment.ID{Partition: p.id, UUID: e.uuid})
					}
				}
			}
			return nil
		})
	}
	m.copies.mu.Lock()
	open := maps.Clone(m.copies.byID)
	m.copies.mu.Unlock()
	var failure error
	for id, c := range open {
		if !c.step.TryAcquire(1) {
			continue
		}
		if time.Now().After(c.deadline) {
			if err := m.abandon(ctx, id, c.uploaded); err != nil {
				failure = err
			} else {
				m.copies.forget(id)
			}
		}
		c.step.Release(1)
	}
	return failure
}

func (m *Manager) abandon(ctx context.Context, id segment.ID, uploaded *segment.Metadata) error {
	if m.opts.Bucket == nil {
		return nil // the broker cleans up after its own storage manager
	}
	s, err := m.shardOf(ctx, id.Partition)
	if err == nil {
		err = s.sync(ctx)
	}
	if err != nil {
		return err
	}
	var events []event
	err = s.view(func() error {
		var e entry
		p := s.partitions[keyOf(id.Partition)]
		if p != nil && p.entries[id.UUID] != nil {
			e = *p.entries[id.UUID]
		}
		// With no claim, a copy from before our start may only look open: its finish record may be lost.
		_, doubt := s.claimed(id.Partition)
		if e.open() && (uploaded != nil || !p.visible(&e) || !errors.Is(doubt, errUnclaimed)) {
			events = []event{m.event(abandonKind, id)}
		} else if !e.has(startKind) && uploaded != nil {
			// It was swept while we were frozen, and we have written objects since.
			events = []event{m.event(deleteKind, id), {kind: startKind, meta: *uploaded}, m.event(abandonKind, id)}
		}
		return nil
	})
	if err != nil || events == nil {
		return err
	}
	return s.write(ctx, events...)
}

// Abandon gives up a copy for the broker that began it, which is gone. It
// reports whether the copy is garbage: if its finish was recorded first, it is not.
func (m *Manager) Abandon(ctx context.Context, id segment.ID) (garbage bool, err error) {
	s, err := m.shardOf(ctx, id.Partition)
	if err == nil {
		err = s.write(ctx, m.event(abandonKind, id))
	}
	if err != nil {
		return false, fmt.Errorf("abandon %s: %w", id, err)
	}
	err = s.view(func() error {
		p := s.partitions[keyOf(id.Partition)]
		garbage = p == nil || p.entries[id.UUID] == nil || p.entries[id.UUID].abandoned
		return nil
	})
	return garbage, err
}

// Delete records updates to DeleteStarted or DeleteFinished. Those that change
// nothing are dropped, as in Kafka. With a Bucket, the sweeper takes a segment
// over at DeleteStarted, and no query returns it any more.
func (m *Manager) Delete(ctx context.Context, id segment.Partition, updates ...Update) error {
	for _, u := range updates {
		if u.State != segment.DeleteStarted && u.State != segment.DeleteFinished {
			return fmt.Errorf("delete segment %s of %s: %d is not a state of deletion", u.Segment, id, u.State)
		}
	}
	for batch := range slices.Chunk(updates, maxEvents/int(kindCount)) {
		var events []event
		s, err := m.query(ctx, id, false, func(p *partition) {
			for _, u := range batch {
				switch e := p.entries[u.Segment]; {
				case e == nil || !p.visible(e):
				case u.State == segment.DeleteStarted:
					events = append(events, u.event(id))
				case e.state() == segment.DeleteStarted:
					events = append(events, p.tombstones(e)...)
				}
			}
		})
		if err == nil && events != nil {
			err = s.write(ctx, events...)
		}
		if err != nil {
			return fmt.Errorf("record deletes: %w", err)
		}
	}
	return nil
}
