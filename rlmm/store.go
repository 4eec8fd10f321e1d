package rlmm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierd/tierd/segment"
)

// The metadata and the store vouch for each other: the binding shows that the
// store is the right one, and the ends that the metadata is whole. This file
// keeps the verdict on that current.

const (
	storeCheckInterval = time.Minute
	storeCheckPause    = 3 * time.Second // after a check that failed
)

// A verdict is the outcome of comparing the store with the metadata.
type verdict struct {
	life, binding segment.UUID // for which it holds
	refusal       error        // nil if the store may be used
	checked       time.Time
	// used says that the store has been accepted in this life, and sampled that segments were found in it then.
	used, sampled bool
}

// boundTo returns the binding in force, or nil.
func (s *shard) boundTo() *binding {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.binding
}

func (b *binding) idOrZero() segment.UUID { return cmp.Or(b, &binding{}).id }

// lastVerdict returns the zero verdict if the metadata has changed in a way that calls for a new one.
func (m *Manager) lastVerdict() verdict {
	m.mu.Lock()
	v, shards := m.verdict, m.shards
	m.mu.Unlock()
	if shards == nil || v.life != shards[0].topic || v.binding != shards[0].boundTo().idOrZero() {
		return verdict{}
	}
	return v
}

func (s *shard) needsEndsChecked() bool {
	loaded, checked, _ := s.progress()
	return loaded && !checked
}

// awaitEnds has the ends of s checked, or returns why they cannot be.
func (m *Manager) awaitEnds(ctx context.Context, s *shard) error {
	if err := m.awaitStore(ctx); err != nil || !s.needsEndsChecked() {
		return err
	}
	if err := m.checking.Acquire(ctx, 1); err != nil {
		return errStoreUnchecked
	}
	defer m.checking.Release(1)
	if !s.needsEndsChecked() {
		return nil
	}
	return m.checkStore(ctx).err()
}

// StoreRefusal returns why the last check found that the store is not this cluster's, or nil. It never waits.
func (m *Manager) StoreRefusal() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if IsStoreRefusal(m.verdict.refusal) {
		return m.verdict.refusal
	}
	return nil
}

// awaitStore returns the last verdict, or waits for a new one if that no longer holds.
func (m *Manager) awaitStore(ctx context.Context) error {
	if m.opts.Bucket == nil {
		return nil
	}
	if v := m.lastVerdict(); !v.checked.IsZero() {
		return v.refusal
	}
	if err := m.checking.Acquire(ctx, 1); err != nil {
		return errStoreUnchecked
	}
	defer m.checking.Release(1)
	if v := m.lastVerdict(); !v.checked.IsZero() {
		return v.refusal
	}
	return m.checkStore(ctx).store
}

var errStoreUnchecked = errors.New("the store has not been compared with the metadata yet")

// CheckStore compares the store with the metadata now. It fails with
// [ErrOtherStore] if the store is not this cluster's. If the metadata has lost
// records, it withdraws the claims that they may have touched.
func (m *Manager) CheckStore(ctx context.Context) error { return m.checkStoreInTurn(ctx).err() }

func (m *Manager) checkStoreInTurn(ctx context.Context) comparison {
	if m.opts.Bucket == nil {
		return comparison{}
	}
	if err := m.checking.Acquire(ctx, 1); err != nil {
		return comparison{store: errStoreUnchecked}
	}
	defer m.checking.Release(1)
	return m.checkStore(ctx)
}

// stillBound is awaitStore with the binding read anew.
func (m *Manager) stillBound(ctx context.Context) error {
	if m.opts.Bucket == nil {
		return nil
	}
	if _, err := m.firstShard(ctx); err != nil {
		return err
	}
	return m.awaitStore(ctx)
}

// ConfirmStore fails unless the store has the marker that the metadata names now.
func (m *Manager) ConfirmStore(ctx context.Context) error {
	return m.confirmStore(ctx, func(id segment.UUID, b *binding) (*Life, error) {
		life := &Life{ID: id}
		if b == nil {
			return life, nil
		}
		names, err := m.opts.Bucket.LifeObjects(ctx, markerName(id, b))
		for _, name := range names {
			life.add(name)
		}
		return life, err
	})
}

// confirmStore calls list, which returns as much of our life as shows the marker.
func (m *Manager) confirmStore(ctx context.Context, list func(segment.UUID, *binding) (*Life, error)) error {
	if m.opts.Bucket == nil {
		return nil
	}
	first, err := m.firstShard(ctx)
	if err != nil {
		return err
	}
	if err := m.awaitStore(ctx); err != nil {
		return err
	}
	b := first.boundTo()
	life, err := list(first.topic, b)
	// A command may find no binding: the daemons are then of a version that writes none.
	if err != nil || life.hasMarker(b) || (b == nil && m.isCommand()) {
		return err
	}
	return cmp.Or(m.CheckStore(ctx), errStoreChanged)
}

var errStoreChanged = errors.New("the store's marker was missing a moment ago")

// A comparison is what one check has found.
type comparison struct {
	life  *Life // ours, if the store has its marker
	store error // why the store may not be used
	ends  error // why a shard's ends could not be checked, which holds back only that shard
}

func (c comparison) err() error { return cmp.Or(c.store, c.ends) }

// checkStore is called with m.checking held.
func (m *Manager) checkStore(ctx context.Context) comparison {
	first, err := m.firstShard(ctx)
	if err != nil {
		return comparison{store: err}
	}
	m.mu.Lock()
	v := m.verdict
	m.mu.Unlock()
	if v.life != first.topic {
		v = verdict{life: first.topic, refusal: errStoreUnchecked}
	}
	b := first.boundTo()
	accepted := v.refusal == nil && v.binding == b.idOrZero()
	v.binding = b.idOrZero()

	c := m.compare(ctx, first, b, &v)
	if c.store != nil && ctx.Err() != nil {
		return c
	}
	// A store that only fails to answer stays ours.
	if c.store == nil || !accepted || IsStoreRefusal(c.store) {
		v.refusal = c.store
	}
	v.checked = time.Now()
	v.used = v.used || v.refusal == nil
	m.mu.Lock()
	m.verdict = v
	m.mu.Unlock()
	return c
}

// compare updates the binding and the sample of v.
func (m *Manager) compare(ctx context.Context, first *shard, b *binding, v *verdict) (c comparison) {
	loads := map[*shard]int{}
	for _, s := range m.usableShards(false) {
		if loaded, _, load := s.progress(); loaded {
			loads[s] = load
		}
	}
	life, err := readLife(ctx, m.opts.Bucket, first.topic)
	if err != nil {
		return comparison{store: err}
	}
	marked := life.hasMarker(b)
	if marked {
		c = comparison{life: life, ends: m.checkEnds(ctx, life, loads)}
	}
	if marked && v.refusal == nil && v.sampled {
		return c
	}

	rebind, seen, err := m.mayUse(ctx, b, marked, v.used)
	if err != nil {
		c.store = err
		return c
	}
	v.sampled = seen.size > 0
	if rebind {
		if b, c.store = m.rebind(ctx, first, b, marked, v.sampled); c.store != nil {
			return c
		}
		// If another broker's binding has come after ours, this verdict is already out of date.
		v.binding, c.life = b.id, life
	}
	if !marked { // Only now has the store shown that it lists what it has.
		c.ends = m.checkEnds(ctx, life, loads)
	}
	return c
}

// rebind is told whether the store has the marker of b, and whether segments were found in it.
func (m *Manager) rebind(ctx context.Context, first *shard, b *binding, marked, sampled bool) (*binding, error) {
	old := cmp.Or(b, &binding{})
	since, claimsSince := old.since, old.claimsSince
	switch now := time.Now().UnixMilli(); {
	case b == nil || marked:
	case !sampled:
		since, claimsSince = now, now
	case m.opts.Offload: // Its broker does not know what it has tiered, so a claim rests on the store alone.
		claimsSince = now
	}
	return m.bind(ctx, first, since, claimsSince)
}

// watchStore checks the store whenever that is due, and then keeps our life's objects up.
func (m *Manager) watchStore(ctx context.Context) {
	var last time.Time
	for {
		v := m.lastVerdict()
		unsure := v.checked.IsZero() || v.refusal != nil || slices.ContainsFunc(m.usableShards(false), (*shard).needsEndsChecked)
		if since := time.Since(last); since >= storeCheckInterval || (unsure && since >= storeCheckPause) {
			m.keepUp(ctx)
			last = time.Now()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(tick):
		}
	}
}

// keepUp does not report a store that fails, which the probe does, nor metadata that does not load.
func (m *Manager) keepUp(ctx context.Context) {
	c := m.checkStoreInTurn(ctx)
	if c.store == nil || IsStoreRefusal(c.store) {
		m.opts.Report("checking that the store is this cluster's", c.store)
	}
	if c.life == nil {
		return
	}
	err := errors.Join(m.beat(ctx, c.life), m.releaseSources(ctx, c.life))
	if ctx.Err() == nil {
		m.opts.Report("writing the cluster's heartbeat", err)
	}
}
