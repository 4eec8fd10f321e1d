package rlmm

import (
	"bytes"
	"cmp"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/tierd/tierd/segment"
)

// An entry is all that the records say of one copy.
type entry struct {
	uuid                     segment.UUID
	start, end, maxTimestamp int64
	eventTime                int64 // this, broker and custom are of the highest state
	epochs                   []segment.Epoch
	custom                   []byte
	size, broker             int32
	starter                  int32 // the broker that began the copy
	records                  uint8 // a bit for each kind that the topic holds
	txnIndexEmpty            bool
	// abandoned is set by an abandon record that comes before any finish
	// record. The log's order decides, so a finish that anyone has seen stands.
	abandoned bool
	// unexplained is set while there is a record of unexplainedKind.
	unexplained bool
	// doubtful is set if it was open when its partition was claimed anew. The loss that called for that may have taken its finish record.
	doubtful bool
}

func (e *entry) has(k kind) bool { return e.records&(1<<k) != 0 }

// finished reports whether the copy was ever finished.
func (e *entry) finished() bool { return e.has(finishKind) && !e.abandoned }

// stored reports whether the copy is finished, and not deleted.
func (e *entry) stored() bool { return e.has(startKind) && e.state() == segment.CopyFinished }

// waiting reports whether its objects stay only because its delete was not explained.
func (e *entry) waiting() bool {
	return e.unexplained && e.has(startKind) && e.state() == segment.DeleteStarted
}

// voidAbandon reports whether it has an abandon record that a finish came before.
func (e *entry) voidAbandon() bool { return e.has(abandonKind) && !e.abandoned }

// open reports whether the broker that began the copy may still be writing.
func (e *entry) open() bool { return e.has(startKind) && !e.has(finishKind) && !e.abandoned }

func (e *entry) state() segment.State {
	switch {
	case e.abandoned:
		return segment.DeleteFinished
	case e.has(deleteKind):
		return segment.DeleteStarted
	case e.has(finishKind):
		return segment.CopyFinished
	}
	return segment.CopyStarted
}

// epochRange returns the offsets of epoch in e, which has it.
func (e *entry) epochRange(epoch int32) (first, last int64) {
	for i, ep := range e.epochs[:len(e.epochs)-1] {
		if ep.Epoch == epoch {
			return ep.Start, e.epochs[i+1].Start - 1
		}
	}
	return e.epochs[len(e.epochs)-1].Start, e.end
}

func before(a, b *entry) bool {
	if a.start != b.start {
		return a.start < b.start
	}
	return bytes.Compare(a.uuid[:], b.uuid[:]) < 0
}

// An index holds entries by start offset.
type index struct {
	*btree.BTreeG[*entry]
	span int64 // no entry is longer, which bounds a search backwards
}

// AllEpochs stands for every epoch in [Manager.List] and [Manager.Size].
const AllEpochs = -1

// A partition is the state of one of the users' partitions.
type partition struct {
	id       segment.Partition
	claim    *event
	deletion *event
	// hideFrom is the lowest state that queries do not see.
	hideFrom segment.State

	entries map[segment.UUID]*entry
	listed  map[int32]*index // by epoch
	// pending holds what the sweeper or the starter must still look at:
	// garbage, open copies, and records whose start record is gone.
	pending map[*entry]struct{}
	marks   map[markKey]event
	// finishedAt is an offset of the shard after its last finish record.
	finishedAt int64
	// history is built when it is asked for, and dropped with each record.
	history atomic.Pointer[segment.History]
}

func (p *partition) visible(e *entry) bool { return e.has(startKind) && e.state() < p.hideFrom }

// apply is idempotent, and but for abandon and finish, order does not matter
// to it: compaction and late writes change nothing.
func (p *partition) apply(ev event) {
	m := ev.meta
	e := p.entries[m.ID.UUID]
	if e == nil {
		e = &entry{uuid: m.ID.UUID}
		p.entries[e.uuid] = e
	}
	was, old := p.visible(e), *e
	switch {
	case ev.kind == unexplainedKind:
		e.unexplained = !ev.tombstone
	case ev.tombstone:
		e.records &^= 1 << ev.kind
	case ev.kind == abandonKind:
		e.records |= 1 << ev.kind
		e.abandoned = e.abandoned || !e.has(finishKind)
	default:
		if ev.kind == startKind && !old.has(startKind) {
			e.start, e.end, e.maxTimestamp, e.size = m.StartOffset, m.EndOffset, m.MaxTimestamp, int32(m.Size)
			e.epochs, e.txnIndexEmpty, e.starter = m.Epochs, m.TxnIndexEmpty, m.BrokerID
		}
		if ev.kind == startKind && !m.TxnIndexEmpty { // a second start record may correct the first
			e.txnIndexEmpty = false
		}
		if higher := (e.records &^ (1 << abandonKind)) >> (ev.kind + 1); higher == 0 {
			e.eventTime, e.broker, e.custom = m.EventTime, m.BrokerID, m.Custom
		}
		e.records |= 1 << ev.kind
	}
	if is := p.visible(e); is != was {
		p.setListed(e, AllEpochs, is)
		for _, epoch := range e.epochs {
			p.setListed(e, epoch.Epoch, is)
		}
	}
	forgotten := e.records == 0 && !e.unexplained
	if forgotten {
		delete(p.entries, e.uuid)
	}
	settled := p.visible(e) && e.finished() && !e.voidAbandon()
	if forgotten || settled {
		delete(p.pending, e)
	} else {
		p.pending[e] = struct{}{}
	}
}

func (p *partition) setListed(e *entry, epoch int32, listed bool) {
	x := p.listed[epoch]
	switch {
	case listed && x == nil:
		x = &index{BTreeG: btree.NewG(32, before)}
		p.listed[epoch] = x
		fallthrough
	case listed:
		x.ReplaceOrInsert(e)
		x.span = max(x.span, e.end-e.start)
	case x != nil:
		if x.Delete(e); x.Len() == 0 {
			delete(p.listed, epoch)
		}
	}
}

func (p *partition) metadata(e *entry) segment.Metadata {
	return segment.Metadata{
		ID:          segment.ID{Partition: p.id, UUID: e.uuid},
		StartOffset: e.start, EndOffset: e.end, MaxTimestamp: e.maxTimestamp, EventTime: e.eventTime,
		Size: int64(e.size), BrokerID: e.broker, State: e.state(), TxnIndexEmpty: e.txnIndexEmpty,
		Epochs: e.epochs, Custom: e.custom,
	}
}

// find returns a finished copy that holds offset in epoch, or nil. Of several
// it takes the newest lineage, as an unclean election may have cut the others
// short; then the one that reaches furthest.
func (p *partition) find(epoch int32, offset int64) (best *entry) {
	x := p.listed[epoch]
	if x == nil {
		return nil
	}
	lastEpoch := func(e *entry) int32 { return e.epochs[len(e.epochs)-1].Epoch }
	x.DescendLessOrEqual(&entry{start: offset, uuid: lastUUID}, func(e *entry) bool {
		first, last := e.start, e.end
		if epoch != AllEpochs {
			first, last = e.epochRange(epoch)
		}
		if e.state() == segment.CopyFinished && first <= offset && offset <= last &&
			(best == nil || cmp.Or(cmp.Compare(lastEpoch(e), lastEpoch(best)), cmp.Compare(e.end, best.end)) > 0) {
			best = e
		}
		return e.start >= offset-x.span
	})
	return best
}

var lastUUID = segment.UUID(bytes.Repeat([]byte{0xff}, 16))

// highest returns the last offset of epoch in a finished copy, or -1.
func (p *partition) highest(epoch int32) int64 {
	highest := int64(-1)
	if x := p.listed[epoch]; x != nil {
		x.Descend(func(e *entry) bool {
			if e.state() == segment.CopyFinished {
				_, last := e.epochRange(epoch)
				highest = max(highest, last)
			}
			return highest < e.start || highest-e.start < x.span
		})
	}
	return highest
}
