package rlmm

import (
	"errors"
	"fmt"
)

// apply adds one record to the state of s. The caller holds s.mu.
func (s *shard) apply(r Record) {
	if s.isPredecessor {
		s.applyKafka(r)
		return
	}
	delete(s.unreadable, string(r.Key))
	e, err := decode(r)
	if err != nil {
		if r.Value != nil && !errors.Is(err, errIgnorable) {
			s.unreadable[string(r.Key)] = fmt.Errorf(
				"the record with the key %.40x in partition %d of %s cannot be read: %w; upgrade tierd to the version that wrote it",
				r.Key, s.number, TopicName, err)
		}
		return
	}
	switch e.kind {
	case layoutKind:
		s.layout = e.shards
	case importKind:
		s.imported = !e.tombstone
	case bindingKind:
		s.binding = e.binding
		s.claimsSince.Store(e.binding.orZero().claimsSince)
	case restoreLockKind, replyKind:
		s.applyToRestoreLock(e)
	default:
		s.applyToPartition(e)
	}
}

// applyToPartition creates the partition's state with its first record, and drops it with its last.
func (s *shard) applyToPartition(e event) {
	id := e.meta.ID.Partition
	p := s.partitions[keyOf(id)]
	if p == nil {
		p = newPartition(id, s.hideFrom)
		s.partitions[keyOf(id)] = p
	}
	if p.id.Topic == "" { // Only some kinds carry the topic's name.
		p.id.Topic = id.Topic
	}
	p.apply(e)
	if e.kind == finishKind && !e.tombstone {
		p.afterLastFinish = s.reached.Offset
	}
	if p.claim == nil && p.deletion == nil && p.isEmpty() {
		delete(s.partitions, keyOf(id))
	}
}

func (p *partition) apply(e event) {
	p.history.Store(nil)
	p.totals.Store(nil)
	p.firstDue.Store(nil)
	switch {
	case e.kind.namesSegment():
		p.applyToCopy(e)
	case e.kind.isOffsetRecord():
		p.applyOffsetRecord(e)
	case e.kind == claimKind:
		p.claim = unlessTombstone(e)
		for pending := range p.pending {
			if pending.open() {
				pending.finishMayBeLost = true
			}
		}
	case e.kind == topicDeletedKind:
		p.deletion = unlessTombstone(e)
	}
}

func unlessTombstone(e event) *event {
	if e.tombstone {
		return nil
	}
	return &e
}

func (p *partition) applyToCopy(ev event) {
	e := p.entries[ev.meta.ID.UUID]
	if e == nil {
		e = &entry{uuid: ev.meta.ID.UUID}
		p.entries[e.uuid] = e
	}
	p.hasReplacements = p.hasReplacements || e.uuid.IsReplacement()
	p.change(e, func() { e.apply(ev) })
	if !ev.tombstone && ev.kind.isStep() {
		p.applyToFamily(e, ev.kind)
	}
}

// change updates an entry, and then its places in p.
func (p *partition) change(e *entry, update func()) {
	wasStarted := e.has(startKind)
	wasVisible := p.visible(e)
	if e.open() {
		p.openCount--
	}
	update()
	if e.open() {
		p.openCount++
	}
	visible := p.visible(e)
	if visible != wasVisible || e.has(startKind) != wasStarted {
		if wasStarted {
			p.unlist(e)
		}
		p.list(e)
	}
	if e.isOpenReplacement() || e.isUnsettled() {
		p.replacing[e] = struct{}{}
	} else {
		delete(p.replacing, e)
	}

	forgotten := e.steps == 0 && !e.unexplained
	if forgotten {
		delete(p.entries, e.uuid)
	}
	settled := visible && e.finished() && !e.hasVoidAbandon()
	if forgotten || settled {
		delete(p.pending, e)
	} else {
		p.pending[e] = struct{}{}
	}
}

// apply is idempotent, and but for abandon and finish, the order of the records
// does not matter to it. So compaction and late writes change nothing.
func (e *entry) apply(ev event) {
	if ev.kind == unexplainedKind {
		e.unexplained = !ev.tombstone
		return
	}
	if ev.tombstone {
		e.steps &^= stepBit(ev.kind)
		return
	}
	// A broker whose daemon knows no replacements may delete an open one, as it does any copy that seems to have failed.
	if ev.kind == deleteKind && e.isOpenReplacement() {
		e.abandoned = true
	}
	if ev.kind == abandonKind {
		e.steps |= stepBit(abandonKind)
		if !e.has(finishKind) {
			e.abandoned = true
		}
		return
	}

	m := ev.meta
	if ev.kind == startKind && !e.has(startKind) {
		e.start, e.end = m.StartOffset, m.EndOffset
		e.maxTimestamp = m.MaxTimestamp
		e.size = int32(m.Size)
		e.epochs = m.Epochs
		e.txnIndexEmpty = m.TxnIndexEmpty
		e.starter = m.BrokerID
	}
	if ev.kind == startKind && !m.TxnIndexEmpty { // A second start record may correct the first.
		e.txnIndexEmpty = false
	}
	if !e.hasStepAfter(ev.kind) {
		e.eventTime = m.EventTime
		e.broker = m.BrokerID
		e.custom = m.Custom
	}
	e.steps |= stepBit(ev.kind)
}
