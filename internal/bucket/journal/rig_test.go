package journal_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// lifeFolder is where the backup of newBackup lies.
const lifeFolder = "tierd-backup/BwAAAAAAAAAAAAAAAAAAAA/"

// These are bits of a batch's attributes.
const (
	transactionalBit = 1 << 4
	controlBit       = 1 << 5
)

var (
	orders   = journal.Key{TopicID: segment.UUID{1}, Index: 3}
	payments = journal.Key{TopicID: segment.UUID{0xfb, 0xff}} // Its id begins with "-_".
	logStart = journal.Cursor{Epoch: journal.UnknownEpoch}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBackup(t *testing.T, store rsm.Store) rsm.Backup {
	bucket, err := rsm.New(store, rsm.Options{})
	must(t, err)
	return bucket.Backup(segment.UUID{7})
}

func offsets(first, last int64) segment.Range { return segment.Range{First: first, Last: last} }

// oneRecord returns a batch with no producer, whose time is 1000 more than its offset.
func oneRecord(offset int64, epoch int32) kmsg.RecordBatch {
	return kmsg.RecordBatch{
		FirstOffset: offset, PartitionLeaderEpoch: epoch, FirstTimestamp: 1000 + offset, MaxTimestamp: 1000 + offset,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: 1, Records: batch.AppendRecord(nil, kmsg.Record{Value: fmt.Appendf(nil, "record %d", offset)}),
	}
}

func plain(offset int64, epoch int32) []byte { return batch.Encode(oneRecord(offset, epoch)) }

// inTransaction returns a batch of leader epoch 0, in which the producer's epoch is 4.
func inTransaction(offset, producer int64) []byte {
	b := oneRecord(offset, 0)
	b.Attributes = transactionalBit
	b.ProducerID = producer
	b.ProducerEpoch = 4
	return batch.Encode(b)
}

// marker raises the producer's epoch, as under KIP-890.
func marker(offset, producer int64, kind kmsg.ControlRecordKeyType) []byte {
	key := kmsg.ControlRecordKey{Type: kind}
	b := oneRecord(offset, 0)
	b.Attributes = transactionalBit | controlBit
	b.ProducerID = producer
	b.ProducerEpoch = 5
	b.Records = batch.AppendRecord(nil, kmsg.Record{Key: key.AppendTo(nil), Value: make([]byte, 6)})
	return batch.Encode(b)
}

func commit(offset, producer int64) []byte {
	return marker(offset, producer, kmsg.ControlRecordKeyTypeCommit)
}

func abort(offset, producer int64) []byte {
	return marker(offset, producer, kmsg.ControlRecordKeyTypeAbort)
}

func split(t *testing.T, from journal.Cursor, batches ...[]byte) []journal.Piece {
	t.Helper()
	pieces, err := journal.Split(from, slices.Concat(batches...))
	must(t, err)
	return pieces
}

func putJournal(t *testing.T, b rsm.Backup, k journal.Key, pieces []journal.Piece) {
	t.Helper()
	var draft journal.Draft
	for _, p := range pieces {
		draft.Add(k, p)
	}
	upload(t, b, &draft)
}

// upload writes a journal object of broker 2.
func upload(t *testing.T, b rsm.Backup, draft *journal.Draft) {
	t.Helper()
	sealed, err := draft.Seal(t.Context(), b, 2)
	must(t, err)
	must(t, sealed.Upload(t.Context()))
}

// putSegments ends the pass, if the pieces are one.
func putSegments(t *testing.T, b rsm.Backup, k journal.Key, pass int64, pieces []journal.Piece) {
	t.Helper()
	w := journal.SegmentWriter{Backup: b, Key: k, Pass: pass}
	defer w.Close()
	for _, p := range pieces {
		must(t, w.Add(t.Context(), p))
	}
	if pass != 0 {
		must(t, w.EndPass(t.Context()))
	}
	must(t, w.Flush(t.Context()))
}

func readJournal(t *testing.T, b rsm.Backup) (all []journal.Contents) {
	t.Helper()
	for c, err := range journal.NewTables(b).Read(t.Context(), journal.Window{}, func(*journal.Object) bool { return true }) {
		must(t, err)
		all = append(all, c)
	}
	return all
}

// spansOf returns one span for each stretch.
func spansOf(stretches []journal.Stretch) (spans []journal.Span) {
	for i, s := range stretches {
		spans = append(spans, journal.Span{Range: s.Range, Stretch: &stretches[i]})
	}
	return spans
}

func readBatches(t *testing.T, b rsm.Backup, spans []journal.Span) (data []byte, err error) {
	err = journal.Reader{Backup: b}.Read(t.Context(), spans, func(b journal.Batch) error {
		data = append(data, b.Data...)
		return nil
	})
	return data, err
}

// described returns stretches without the places where they are stored, so that they can be compared.
func described(stretches []journal.Stretch) (bare []journal.Stretch) {
	for _, s := range stretches {
		bare = append(bare, journal.Stretch{
			Range: s.Range, Epoch: s.Epoch, Previous: s.Previous, Pass: s.Pass, Flags: s.Flags,
			Size: s.Size, MinTimestamp: s.MinTimestamp, MaxTimestamp: s.MaxTimestamp,
		})
	}
	return bare
}
