package rlmm

import (
	"bytes"
	"sync/atomic"
	"time"

	"github.com/google/btree"

	"github.com/tierd/tierd/segment"
)

// AllEpochs stands for every epoch in [Manager.List] and [Manager.Size].
const AllEpochs = -1

// A partitionKey leaves out the topic's name, which most records do not carry.
type partitionKey struct {
	topic segment.UUID
	index int32
}

func keyOf(p segment.Partition) partitionKey { return partitionKey{p.TopicID, p.Index} }

// A partition is the state of one of the users' partitions. Its shard's lock guards it.
type partition struct {
	id segment.Partition
	// claim and deletion are the records of those kinds, or nil.
	claim    *event
	deletion *event
	// hideFrom is the lowest state that queries do not see.
	hideFrom segment.State

	entries map[segment.UUID]*entry
	// listed has an index of the visible entries for each leader epoch, and one for AllEpochs.
	listed map[int32]*index
	// unlisted has the other entries with a start record, in the same order. It is nil until there is one.
	unlisted *btree.BTreeG[*entry]
	// hasReplacements says that an entry is one, or has been. replacing has the open ones, and the entries that are unsettled.
	hasReplacements bool
	replacing       map[*entry]struct{}
	// pending holds what the sweeper or the copy's broker must still look at:
	// garbage, open copies, and records whose start record is gone.
	pending       map[*entry]struct{}
	offsetRecords map[offsetRecordKey]event
	// afterLastFinish is an offset of the shard that lies after the partition's last finish record.
	afterLastFinish int64
	// openCount counts the entries that are open.
	openCount int
	// These are worked out when they are asked for, and dropped with each record.
	// So the work that recurs every few seconds walks only the partitions that have changed.
	history  atomic.Pointer[segment.History]
	totals   atomic.Pointer[Summary]
	firstDue atomic.Pointer[time.Time]
}

func newPartition(id segment.Partition, hideFrom segment.State) *partition {
	return &partition{
		id:            id,
		hideFrom:      hideFrom,
		entries:       map[segment.UUID]*entry{},
		listed:        map[int32]*index{},
		pending:       map[*entry]struct{}{},
		replacing:     map[*entry]struct{}{},
		offsetRecords: map[offsetRecordKey]event{},
	}
}

// isEmpty reports whether p has no records besides its claim and its deletion.
func (p *partition) isEmpty() bool { return len(p.entries)+len(p.offsetRecords) == 0 }

// visible reports whether queries see e.
func (p *partition) visible(e *entry) bool {
	return e.has(startKind) && e.state() < p.hideFrom && !e.isOpenReplacement()
}

func (p *partition) segmentID(e *entry) segment.ID { return segment.ID{Partition: p.id, UUID: e.uuid} }

func (p *partition) metadata(e *entry) segment.Metadata {
	return segment.Metadata{
		ID:            p.segmentID(e),
		StartOffset:   e.start,
		EndOffset:     e.end,
		MaxTimestamp:  e.maxTimestamp,
		EventTime:     e.eventTime,
		Size:          int64(e.size),
		BrokerID:      e.broker,
		State:         e.state(),
		TxnIndexEmpty: e.txnIndexEmpty,
		Epochs:        e.epochs,
		Custom:        e.custom,
	}
}

// tombstones returns what removes all records of e. The start record goes first: the segment
// exists only while that does, so no prefix of these can bring an older state back.
func (p *partition) tombstones(e *entry) (events []event) {
	for step := startKind; step.isStep(); step++ {
		if e.has(step) {
			events = append(events, tombstone(step, p.segmentID(e)))
		}
	}
	if e.unexplained {
		events = append(events, tombstone(unexplainedKind, p.segmentID(e)))
	}
	return events
}

// An index holds entries by start offset, and then by id.
type index struct {
	*btree.BTreeG[*entry]
	// maxSpan is at least end minus start for every entry, which bounds a search backwards.
	maxSpan int64
}

const indexDegree = 32

// lastUUID sorts after every other id.
var lastUUID = segment.UUID(bytes.Repeat([]byte{0xff}, 16))

func sortsBefore(a, b *entry) bool {
	if a.start != b.start {
		return a.start < b.start
	}
	return bytes.Compare(a.uuid[:], b.uuid[:]) < 0
}

// list puts e where its state says, and unlist takes it from there.
func (p *partition) list(e *entry) {
	if !e.has(startKind) {
		return
	}
	if !p.visible(e) {
		if p.unlisted == nil {
			p.unlisted = btree.NewG(indexDegree, sortsBefore)
		}
		p.unlisted.ReplaceOrInsert(e)
		return
	}
	p.listUnder(AllEpochs, e)
	for _, epoch := range e.epochs {
		p.listUnder(epoch.Epoch, e)
	}
}

func (p *partition) listUnder(epoch int32, e *entry) {
	listed := p.listed[epoch]
	if listed == nil {
		listed = &index{BTreeG: btree.NewG(indexDegree, sortsBefore)}
		p.listed[epoch] = listed
	}
	listed.ReplaceOrInsert(e)
	listed.maxSpan = max(listed.maxSpan, e.end-e.start)
}

func (p *partition) unlist(e *entry) {
	if p.unlisted != nil {
		p.unlisted.Delete(e)
	}
	p.unlistUnder(AllEpochs, e)
	for _, epoch := range e.epochs {
		p.unlistUnder(epoch.Epoch, e)
	}
}

func (p *partition) unlistUnder(epoch int32, e *entry) {
	listed := p.listed[epoch]
	if listed == nil {
		return
	}
	listed.Delete(e)
	if listed.Len() == 0 {
		delete(p.listed, epoch)
	}
}

// find returns a finished copy that holds offset in epoch, or nil.
func (p *partition) find(epoch int32, offset int64) (best *entry) {
	listed := p.listed[epoch]
	if listed == nil {
		return nil
	}
	listed.DescendLessOrEqual(&entry{start: offset, uuid: lastUUID}, func(e *entry) bool {
		first, last := e.start, e.end
		if epoch != AllEpochs {
			first, last = e.epochRange(epoch)
		}
		holdsOffset := e.state() == segment.CopyFinished && first <= offset && offset <= last
		if holdsOffset && (best == nil || isPreferred(e, best)) {
			best = e
		}
		return e.start >= offset-listed.maxSpan
	})
	return best
}

// isPreferred chooses between two copies that hold an offset. The one with the newer last epoch wins,
// as an unclean election may have cut the other short; then the one that reaches further.
func isPreferred(e, other *entry) bool {
	if e.lastEpoch().Epoch != other.lastEpoch().Epoch {
		return e.lastEpoch().Epoch > other.lastEpoch().Epoch
	}
	return e.end > other.end
}

// highestOffset returns the last offset of epoch in a finished copy, or -1.
func (p *partition) highestOffset(epoch int32) int64 {
	listed := p.listed[epoch]
	if listed == nil {
		return -1
	}
	highest := int64(-1)
	listed.Descend(func(e *entry) bool {
		if e.state() == segment.CopyFinished {
			_, last := e.epochRange(epoch)
			highest = max(highest, last)
		}
		// The search goes on while a copy that starts earlier could still reach further.
		return highest < e.start || highest-e.start < listed.maxSpan
	})
	return highest
}
