package simulation

import (
	"slices"
	"time"

	"github.com/tierd/tierd/segment"
)

// A debt is what tierd owes the user for a record. It only ever falls, but for a restore that succeeds.
type debt int

const (
	nothing    debt = iota // Kafka or the user has given the record up.
	restorable             // Kafka has stopped serving it through no fault of tierd's, and a restore must bring it back.
	readable
)

// A record is one that was acknowledged. All of this file is used with the world's lock held.
type record struct {
	offset    int64
	epoch     int32
	timestamp int64
	serial    uint64 // 0 in a restored topic, until it has been read
	batch     []byte
	previous  *record

	debt debt
	// entrusted says that a broker has been told that the bucket has it.
	entrusted bool
	undone    bool // by an unclean election, at any time
	// erased says that it must no longer be served, and unrepaired that its segment has been damaged.
	erased, unrepaired bool
	absent             bool // it only stands for an offset that a restore has left empty
}

// ancestor returns the record at offset in the log that ends with r, or nil.
func (r *record) ancestor(offset int64) *record {
	for r != nil && r.offset > offset {
		r = r.previous
	}
	return r
}

// lineage returns the log that ends with r, by offset.
func (r *record) lineage() (log []*record) {
	for ; r != nil; r = r.previous {
		log = append(log, r)
	}
	slices.Reverse(log)
	return log
}

func (r *record) lower(to debt) {
	if !r.entrusted {
		to = nothing
	}
	r.debt = min(r.debt, to)
}

// lowerBefore is for a log start that something else than tierd has raised to offset.
func (l *localLog) lowerBefore(offset int64, to debt) {
	for r := l.last.ancestor(offset - 1); r != nil; r = r.previous {
		r.lower(to)
	}
}

func (l *localLog) entrustBefore(offset int64) {
	for r := l.last.ancestor(offset - 1); r != nil; r = r.previous {
		r.entrusted = true
	}
}

func (t *topic) lowerAll(to debt) {
	for _, p := range t.partitions {
		for _, r := range p.records {
			r.lower(to)
		}
	}
}

// graceDebt is what is owed for a delete that retention, or the user, explains.
func (c *cluster) graceDebt() debt {
	if c.grace {
		return restorable
	}
	return nothing
}

// ageRecords gives up what the topic's retention lets go within the next moments.
func (t *topic) ageRecords() {
	limit := t.retention()
	for _, p := range t.partitions {
		for _, r := range p.records {
			tooOld := limit >= 0 && r.timestamp <= time.Now().Add(2*produceInterval).UnixMilli()-limit
			switch {
			case tooOld && !t.slipped:
				r.debt = nothing
			case t.slipped && r.debt == readable: // A daemon that is frozen may act on the slip at any later time.
				r.debt = restorable
			}
		}
	}
}

// undo is for an unclean election, after which the log ends with last.
func (p *partition) undo(last *record) {
	log := last.lineage()
	for _, r := range p.records {
		if r.offset >= int64(len(log)) || log[r.offset] != r {
			r.debt, r.undone = nothing, true
		}
	}
}

// served checks batches that were served from the offset from on, in the log that ends with last.
// It returns the offset after the last record that they hold or skip, or from.
func (p *partition) served(from int64, data []byte, last *record) (next int64) {
	log := last.lineage()
	next = from
	for len(data) > 0 {
		b, err := segment.ParseBatch(data)
		if err != nil || b.Size > int64(len(data)) {
			p.w().fail("%s: a read from offset %d gave a broken batch: %v", p, from, err)
			return next
		}
		var serial uint64
		if b.Size > segment.BatchHeaderSize && !b.Control {
			serial = serialOf(data[:b.Size])
		}
		data = data[b.Size:]
		if b.LastOffset < from {
			continue
		}
		if b.LastOffset < next || b.FirstOffset >= int64(len(log)) {
			p.w().fail("%s: offset %d was served out of order, or beyond the log's end", p, b.FirstOffset)
			return next
		}
		skipsTo := b.FirstOffset
		if serial == 0 {
			skipsTo = min(b.LastOffset+1, int64(len(log)))
		}
		for ; next < skipsTo; next++ {
			p.denied(log[next], "was skipped")
		}
		if serial != 0 {
			p.matches(log[next], serial)
			next++
		}
	}
	return next
}

// denied is for an answer that makes a consumer go on without r.
func (p *partition) denied(r *record, how string) {
	if p.hadNoWitness() {
		r.lower(restorable)
	}
	if r.debt == readable && !p.isExcused(r) {
		p.w().fail("%s: offset %d %s", p, r.offset, how)
	}
}

func (p *partition) matches(r *record, serial uint64) {
	p.w().counts["records that were served and compared"]++
	if r.serial == 0 && p.source().mayHave(r.offset, serial) {
		r.serial = serial
	}
	p.lastServed[r] = true
	// Once an offload broker has dropped records that were never copied, nothing may be left that tells two logs apart.
	mayBeUndone := p.droppedUncopied && r.debt == nothing && p.mayHave(r.offset, serial)
	if r.serial != serial && !mayBeUndone {
		p.w().fail("%s: offset %d was served as record %d, which is not in the log", p, r.offset, serial)
	}
}

// source returns the partition that p was restored from, or nil.
func (p *partition) source() *partition {
	if p.topic.source == nil {
		return nil
	}
	return p.topic.source.partitions[p.id.Index]
}

// mayHave reports whether a restore may take a record from p. While faults are at work, the
// bucket may not yet show an unclean election, so that includes the records that one has undone.
func (p *partition) mayHave(offset int64, serial uint64) bool {
	if p == nil {
		return false
	}
	return slices.ContainsFunc(p.records, func(r *record) bool {
		return r.offset == offset && (r.serial == serial || p.source().mayHave(offset, serial))
	})
}
