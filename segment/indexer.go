package segment

import "encoding/binary"

// indexInterval is Kafka's default for the bytes of a log between two entries of an index.
const indexInterval = 4096

// An Indexer builds a segment's offset index and time index, as a broker does.
type Indexer struct {
	base, size             int64
	offsetIndex, timeIndex []byte
	// indexedAt is the position of the last batch that has an entry in the offset index.
	indexedAt int64
	// newest is the first batch with the greatest timestamp so far, and indexedTime is the last timestamp in the time index.
	newest      Batch
	indexedTime int64
}

// NewIndexer is for a segment that starts at the offset base.
func NewIndexer(base int64) *Indexer {
	const noTimestamp = -1
	return &Indexer{base: base, newest: Batch{MaxTimestamp: noTimestamp}, indexedTime: noTimestamp}
}

// Add takes in the next batch of the log.
func (x *Indexer) Add(b Batch) {
	if b.MaxTimestamp > x.newest.MaxTimestamp {
		x.newest = b
	}
	if x.size-x.indexedAt > indexInterval {
		x.offsetIndex = binary.BigEndian.AppendUint32(x.offsetIndex, uint32(b.LastOffset-x.base))
		x.offsetIndex = binary.BigEndian.AppendUint32(x.offsetIndex, uint32(x.size))
		x.indexedAt = x.size
		x.indexNewest()
	}
	x.size += b.Size
}

func (x *Indexer) indexNewest() {
	if x.newest.MaxTimestamp <= x.indexedTime {
		return
	}
	x.indexedTime = x.newest.MaxTimestamp
	x.timeIndex = binary.BigEndian.AppendUint64(x.timeIndex, uint64(x.indexedTime))
	x.timeIndex = binary.BigEndian.AppendUint32(x.timeIndex, uint32(x.newest.LastOffset-x.base))
}

// Size returns the bytes of the batches so far.
func (x *Indexer) Size() int64 { return x.size }

// MaxTimestamp returns the greatest timestamp so far, or -1.
func (x *Indexer) MaxTimestamp() int64 { return x.newest.MaxTimestamp }

// Finish ends the time index with the greatest timestamp, by which a broker dates the segment.
func (x *Indexer) Finish() (offsetIndex, timeIndex []byte) {
	x.indexNewest()
	return x.offsetIndex, x.timeIndex
}
