package fake

import (
	"encoding/binary"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// StoreFillers stores a segment with no records for each offset from first to last, and returns them.
// That needs no files, so it is the quick way to a long partition. A segment's id depends only on its offset.
func StoreFillers(t testing.TB, bucket *rsm.Bucket, p segment.Partition, first, last int64) (stored []segment.Metadata) {
	t.Helper()
	for offset := first; offset <= last; offset++ {
		id := segment.UUID{0xff}
		binary.BigEndian.PutUint64(id[8:], uint64(offset))
		log := batch.Encode(kmsg.RecordBatch{FirstOffset: offset, FirstTimestamp: -1, MaxTimestamp: -1})
		m := segment.Metadata{
			ID: segment.ID{Partition: p, UUID: id}, StartOffset: offset, EndOffset: offset, MaxTimestamp: -1, BrokerID: 1,
			Size: int64(len(log)), State: segment.CopyFinished, Epochs: []segment.Epoch{{Start: offset}},
		}
		if err := bucket.WriteFiller(t.Context(), m, log, [...][]byte{segment.TransactionIndex: nil}, "cluster"); err != nil {
			t.Fatal(err)
		}
		stored = append(stored, m)
	}
	return stored
}
