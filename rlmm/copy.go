package rlmm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/segment"
)

// stepTimeout is how long an open copy may be idle between its steps. A broker
// takes them at once, unless it has crashed or lost the leadership.
const stepTimeout = 20 * time.Second

var errCopyGone = errors.New("the copy has been deleted or abandoned, and must be made again")

// openCopies are the open copies of a Manager's broker. Only the broker that began
// a copy knows when it has stopped writing, so no other daemon abandons it. If that broker is gone,
// `tierd gc` does, through [Client.Abandon].
type openCopies struct {
	mu   sync.Mutex
	byID map[segment.ID]*openCopy
}

type openCopy struct {
	// busy is held during an upload, a finish or an abandonment, and guards the rest.
	busy *semaphore.Weighted

	// deadline is when the copy counts as failed, unless it takes another step.
	deadline time.Time
	// uploaded is set once objects may exist.
	uploaded *segment.Metadata
	// finishing says that a finish record may have been written.
	finishing bool
}

// track returns the open copy with that id, and adds it if it is new.
func (c *openCopies) track(id segment.ID) *openCopy {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID[id] == nil {
		c.byID[id] = &openCopy{busy: semaphore.NewWeighted(1), deadline: time.Now().Add(stepTimeout)}
	}
	return c.byID[id]
}

func (c *openCopies) forget(id segment.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byID, id)
}

func (c *openCopies) all() map[segment.ID]*openCopy {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.byID)
}

// queryEntry returns the entry of id by value. It has no steps if id is unknown.
func (m *Manager) queryEntry(ctx context.Context, id segment.ID, since Moment) (s *shard, e entry, err error) {
	s, err = m.query(ctx, id.Partition, since, func(p *partition) {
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
	s, e, err := m.queryEntry(ctx, md.ID, recent)
	if err != nil {
		return err
	}
	if e.steps != 0 {
		return nil // The copy has been started before.
	}
	if err := m.CheckNotPaused(); err != nil {
		return notReady(md.ID.Partition, err)
	}
	if err := m.awaitStore(ctx); err != nil {
		return notReady(md.ID.Partition, err)
	}
	if err := s.write(ctx, event{kind: startKind, meta: md}); err != nil {
		return fmt.Errorf("record the start of %s: %w", md.ID, err)
	}
	return nil
}

// runStep runs one step of a copy, which is not abandoned meanwhile. If the step fails, the copy is abandoned soon after.
func (m *Manager) runStep(ctx context.Context, id segment.ID, step func(*openCopy, *shard, entry) error) error {
	c := m.copies.track(id)
	if err := c.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.busy.Release(1)
	s, e, err := m.queryEntry(ctx, id, recent)
	if err == nil && !e.has(startKind) {
		s, e, err = m.queryEntry(ctx, id, Now())
	}
	if err == nil {
		err = step(c, s, e)
	}
	if err != nil {
		c.deadline = time.Now()
		return err
	}
	c.deadline = time.Now().Add(stepTimeout)
	return nil
}

// Upload calls upload, which writes the objects of a copy that has been
// started. The copy is not abandoned while it runs. If md has a transaction
// index that the start did not, that is recorded first.
func (m *Manager) Upload(ctx context.Context, md segment.Metadata, upload func() error) error {
	return m.runStep(ctx, md.ID, func(c *openCopy, s *shard, e entry) error {
		if !e.underWay() {
			return fmt.Errorf("upload %s: %w", md.ID, errCopyGone)
		}
		if e.txnIndexEmpty && !md.TxnIndexEmpty {
			md.State = segment.CopyStarted
			if err := s.write(ctx, event{kind: startKind, meta: md}); err != nil {
				return fmt.Errorf("record the transaction index of %s: %w", md.ID, err)
			}
		}
		c.uploaded = &md
		// A mount point can have become an empty folder since the last check, so the
		// store is confirmed again. That runs beside the upload, so that it costs no time.
		var g errgroup.Group
		g.Go(func() error { return m.ConfirmStore(ctx) })
		g.Go(upload)
		return g.Wait()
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
	return event{kind: stepKind(u.State), meta: segment.Metadata{
		ID: segment.ID{Partition: p, UUID: u.Segment}, BrokerID: u.BrokerID, EventTime: u.EventTime, Custom: u.Custom,
	}}
}

// Finish records that a copy is whole. It fails unless the segment then reads
// back as finished, and the bucket knows of the record: on success the caller may delete its local segment.
func (m *Manager) Finish(ctx context.Context, p segment.Partition, u Update) error {
	id := segment.ID{Partition: p, UUID: u.Segment}
	u.State = segment.CopyFinished
	err := m.runStep(ctx, id, func(c *openCopy, s *shard, before entry) error {
		if before.underWay() {
			if err := m.syncAndAwaitStore(ctx); err != nil {
				return err
			}
			if err := m.CheckNotPaused(); err != nil {
				return notReady(p, err)
			}
			c.finishing = true
			if err := s.write(ctx, u.event(p)); err != nil {
				return err
			}
		}
		_, after, err := m.queryEntry(ctx, id, recent)
		if err != nil {
			return err
		}
		if !after.stored() {
			return errCopyGone
		}
		return m.Confirm(ctx, p)
	})
	if err != nil {
		return fmt.Errorf("record the finish of %s: %w", id, err)
	}
	m.copies.forget(id)
	return nil
}
