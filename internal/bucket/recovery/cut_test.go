package recovery

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	partitionCount = 4
	// withPositions is the partition whose end is read before the wait for the commits, as that of Kafka Connect's offsets is.
	withPositions    = 0
	transactionalBit = 16
)

// A spot is the partition and the offset of a batch.
type spot struct {
	partition int
	offset    int64
}

type transaction struct {
	producer         int64
	epoch            int16
	records, markers []spot
	// unmarked has the partitions of the transaction that have no transaction marker yet.
	unmarked           []int
	isDecided, commits bool
}

// A workload has producers that write transactions and plain records, one batch in each step.
type workload struct {
	random *rand.Rand
	// bump is how far a marker's epoch lies above that of its batches. It is 1 under KIP-890.
	bump int16

	logs [partitionCount][][]byte
	// current has the last transaction of each producer.
	current      []*transaction
	transactions []*transaction
	plain        []spot
}

func newWorkload(seed uint64, bump int16) *workload {
	w := &workload{random: rand.New(rand.NewPCG(seed, 0)), bump: bump}
	for producer := range 1 + w.random.Int64N(3) {
		w.current = append(w.current, w.begin(producer, 0))
	}
	return w
}

func (w *workload) begin(producer int64, epoch int16) *transaction {
	t := &transaction{producer: producer, epoch: epoch}
	w.transactions = append(w.transactions, t)
	return t
}

func (w *workload) end(partition int) int64 { return int64(len(w.logs[partition])) }

func (w *workload) append(partition int, b kmsg.RecordBatch, r kmsg.Record) spot {
	b.FirstOffset = w.end(partition)
	b.NumRecords = 1
	b.Records = batch.AppendRecord(nil, r)
	w.logs[partition] = append(w.logs[partition], batch.Encode(b))
	return spot{partition, b.FirstOffset}
}

func (w *workload) step() {
	partition := w.random.IntN(partitionCount)
	t := w.current[w.random.IntN(len(w.current))]
	switch {
	case w.random.IntN(8) == 0:
		w.plain = append(w.plain, w.append(partition, kmsg.RecordBatch{ProducerID: -1}, kmsg.Record{}))
	case t.isDecided:
		w.writeMarker(t)
	case t.records != nil && w.random.IntN(3) == 0:
		t.isDecided = true
		t.commits = w.random.IntN(4) > 0
	default:
		header := kmsg.RecordBatch{Attributes: transactionalBit, ProducerID: t.producer, ProducerEpoch: t.epoch}
		t.records = append(t.records, w.append(partition, header, kmsg.Record{}))
		if !slices.Contains(t.unmarked, partition) {
			t.unmarked = append(t.unmarked, partition)
		}
	}
}

// writeMarker writes one of those that t lacks. After the last, its producer begins the next transaction.
func (w *workload) writeMarker(t *transaction) {
	key := kmsg.ControlRecordKey{Type: kmsg.ControlRecordKeyTypeAbort}
	if t.commits {
		key.Type = kmsg.ControlRecordKeyTypeCommit
	}
	header := kmsg.RecordBatch{Attributes: transactionalBit | segment.ControlBit, ProducerID: t.producer, ProducerEpoch: t.epoch + w.bump}
	i := w.random.IntN(len(t.unmarked))
	t.markers = append(t.markers, w.append(t.unmarked[i], header, kmsg.Record{Key: key.AppendTo(nil)}))
	t.unmarked = slices.Delete(t.unmarked, i, i+1)
	if len(t.unmarked) == 0 {
		w.current[t.producer] = w.begin(t.producer, t.epoch+w.bump)
	}
}

func (w *workload) run(mostSteps int) {
	for range w.random.IntN(mostSteps + 1) {
		w.step()
	}
}

func (w *workload) lastStable(partition int) int64 {
	stable := w.end(partition)
	for _, t := range w.current {
		for _, r := range t.records {
			if r.partition == partition && slices.Contains(t.unmarked, partition) {
				stable = min(stable, r.offset)
			}
		}
	}
	return stable
}

// takePoint reads the offsets in the lead daemon's order, while the producers go on between any two answers.
func (w *workload) takePoint() []journal.Partition {
	partitions := make([]journal.Partition, partitionCount)
	pace := 1 + w.random.IntN(8)
	ask := func(read func(index int, p *journal.Partition)) {
		for _, index := range w.random.Perm(partitionCount) {
			w.run(pace)
			read(index, &partitions[index])
		}
	}
	ask(func(index int, p *journal.Partition) { p.Stable = w.lastStable(index) })
	w.run(pace)
	positionsEnd := w.end(withPositions)
	committing := slices.DeleteFunc(slices.Clone(w.current), func(t *transaction) bool { return !t.commits })
	for slices.ContainsFunc(committing, func(t *transaction) bool { return len(t.unmarked) > 0 }) {
		w.step()
	}
	ask(func(index int, p *journal.Partition) {
		p.Cut = w.end(index)
		p.End = p.Cut
	})
	ask(func(index int, p *journal.Partition) { p.Reach = w.end(index) })
	partitions[withPositions].End = positionsEnd
	return partitions
}

// store writes the logs to the journal, in two objects that divide each at a random offset.
func (w *workload) store(t *testing.T, backup rsm.Backup, topic *journal.Topic) {
	var drafts [2]journal.Draft
	for index, log := range w.logs {
		middle := w.random.IntN(len(log) + 1)
		from := journal.Cursor{Epoch: journal.UnknownEpoch}
		for i, batches := range [][][]byte{log[:middle], log[middle:]} {
			pieces, err := journal.Split(from, slices.Concat(batches...))
			must(t, err)
			for _, piece := range pieces {
				drafts[i].Add(journal.KeyOf(topic.Partition(index)), piece)
				from = piece.End()
			}
		}
	}
	for _, draft := range drafts {
		sealed, err := draft.Seal(t.Context(), backup, 1)
		must(t, err)
		must(t, sealed.Upload(t.Context()))
	}
}

// An outcome is a workload that has been restored from a point taken in its midst.
type outcome struct {
	*workload
	Cluster
	point    []journal.Partition
	restored map[spot]bool
}

func partsOf(transactions []journal.Transaction) (parts []journal.Part) {
	for _, t := range transactions {
		parts = append(parts, t.Part())
	}
	return parts
}

func restoreWorkload(t *testing.T, bucket *rsm.Bucket, seed uint64, bump int16) outcome {
	o := outcome{workload: newWorkload(seed, bump), restored: map[spot]bool{}}
	o.run(40)
	o.point = o.takePoint()
	o.run(20)

	life := segment.UUID{1, byte(seed >> 8), byte(seed)}
	topic := journal.Topic{Name: "orders", ID: segment.UUID{2}, Partitions: o.point}
	o.store(t, bucket.Backup(life), &topic)
	point := &journal.Point{Name: journal.PointName{PointID: journal.PointID{}.Next(time.Unix(1e9, 0))}, Topics: []journal.Topic{topic}}
	source, err := Open(t.Context(), bucket, nil, life, point, nil)
	must(t, err)
	o.Cluster, err = source.AtCut(t.Context())
	must(t, err)
	for index := range partitionCount {
		log := o.Logs[journal.KeyOf(topic.Partition(index))]
		filter, err := source.Reader.NewFilter(t.Context(), log.Spans, log.Cut, partsOf(log.CutOff), partsOf(log.Kept))
		must(t, err)
		must(t, source.Reader.Read(t.Context(), log.Spans, func(b journal.Batch) error {
			o.restored[spot{index, b.FirstOffset}] = filter.Takes(b)
			return nil
		}))
	}
	return o
}

func forEachOutcome(t *testing.T, bump int16, check func(seed uint64, o outcome)) {
	bucket, err := rsm.New(fake.NewStore(), rsm.Options{})
	must(t, err)
	for seed := range uint64(500) {
		check(seed, restoreWorkload(t, bucket, seed, bump))
	}
}

func (o outcome) isBeforeCut(s spot) bool { return s.offset < o.point[s.partition].Cut }

// endsBeforeCut reports whether any partition has, before its cut, a marker of t or of a later transaction of the same producer.
func (o outcome) endsBeforeCut(t *transaction) bool {
	return slices.ContainsFunc(o.transactions, func(other *transaction) bool {
		return other.producer == t.producer && other.epoch >= t.epoch && slices.ContainsFunc(other.markers, o.isBeforeCut)
	})
}

func (o outcome) countRestored(t *transaction) (count int) {
	for _, r := range t.records {
		if o.restored[r] {
			count++
		}
	}
	return count
}

func (o outcome) describe(t *transaction) string {
	return fmt.Sprintf("%d records are restored of %+v, at the point %+v", o.countRestored(t), *t, o.point)
}

func TestATransactionIsRestoredInAllOfItsPartitionsOrInNone(t *testing.T) {
	var keptPastTheCut, keptThoughOpen, cutOff int
	forEachOutcome(t, 1, func(seed uint64, o outcome) {
		for _, txn := range o.transactions {
			isKept := txn.commits && o.endsBeforeCut(txn)
			want := 0
			if isKept {
				want = len(txn.records)
			}
			if o.countRestored(txn) != want {
				t.Fatalf("seed %d: %s", seed, o.describe(txn))
			}
			if isKept && slices.ContainsFunc(txn.records, func(r spot) bool { return !o.isBeforeCut(r) }) {
				keptPastTheCut++
			}
			if isKept && slices.ContainsFunc(txn.markers, func(m spot) bool { return m.offset >= o.point[m.partition].Reach }) {
				keptThoughOpen++
			}
			if txn.commits && !isKept && slices.ContainsFunc(txn.records, o.isBeforeCut) {
				cutOff++
			}
		}
		for _, r := range o.plain {
			if o.restored[r] != (r.offset < o.point[r.partition].End) {
				t.Fatalf("seed %d: the plain record %+v is restored: %v, at the point %+v", seed, r, o.restored[r], o.point)
			}
		}
		if o.MaybeTorn != nil {
			t.Fatalf("seed %d: the producers %v are said to be torn", seed, o.MaybeTorn)
		}
	})
	if min(keptPastTheCut, keptThoughOpen, cutOff) < 5 {
		t.Errorf("too few cases: %d transactions are kept past the cut, %d though open at the reach, and %d are cut off",
			keptPastTheCut, keptThoughOpen, cutOff)
	}
}

// Before KIP-890, one epoch names many transactions.
func TestWithOneEpochEachPartitionFollowsItsMarkersAndATornTransactionIsListed(t *testing.T) {
	torn := 0
	forEachOutcome(t, 0, func(seed uint64, o outcome) {
		for _, txn := range o.transactions {
			for _, r := range txn.records {
				hasCommit := txn.commits && slices.ContainsFunc(txn.markers, func(m spot) bool { return m.partition == r.partition && o.isBeforeCut(m) })
				if o.restored[r] != hasCommit {
					t.Fatalf("seed %d: %s", seed, o.describe(txn))
				}
			}
			if count := o.countRestored(txn); count == 0 || count == len(txn.records) {
				continue
			}
			torn++
			if !slices.Contains(o.MaybeTorn, txn.producer) {
				t.Fatalf("seed %d: the producer is not among %v, though %s", seed, o.MaybeTorn, o.describe(txn))
			}
		}
	})
	if torn < 5 {
		t.Errorf("too few cases: %d transactions are torn", torn)
	}
}
