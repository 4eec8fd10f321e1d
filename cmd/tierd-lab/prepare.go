package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/segment"
)

// A broker that creates a partition adopts a folder of that name. The large
// phases write those folders themselves, which is much faster than to produce.

// origin is the time of offset 0. Each further offset is a second later.
var origin = time.Now().Add(-30 * 24 * time.Hour).Truncate(time.Second)

func timeOf(offset int64) time.Time { return origin.Add(time.Duration(offset) * time.Second) }

// label is unlike that of any other record.
func (t topic) label(offset int64) []byte {
	return fmt.Appendf(nil, "%s/%d/%d;", t.name, t.partition, offset)
}

// A layout describes new topics, with so many partitions, closed segments in each, and records in each of those.
// Each batch has one record, and an entry in both indexes.
// After its closed segments, each partition has an open one with one record.
type layout struct {
	topics, partitions, segments, records int64
	padding                               int // So many bytes follow the label in a value.
	// rolls makes each record that is produced later close a segment.
	rolls bool
	// only, if it is set, is one batch that has all the records of the first segment.
	only []byte
}

// emptySnapshot is a producer snapshot with no producers: its version, its CRC and a count of 0.
var emptySnapshot = []byte{0, 1, 0x48, 0x67, 0x4b, 0xc7, 0, 0, 0, 0}

// firstEpoch is the leader epoch checkpoint of a partition that has had one leader.
var firstEpoch = segment.FormatCheckpoint([]segment.Epoch{{}})

// batchAt returns the header of a batch with one record.
func batchAt(offset int64) kmsg.RecordBatch {
	at := timeOf(offset).UnixMilli()
	return kmsg.RecordBatch{
		FirstOffset: offset, FirstTimestamp: at, MaxTimestamp: at, NumRecords: 1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
}

// batchesOf returns the batches of t from the offset from up to to, each with its last offset.
func (y layout) batchesOf(t topic, from, to int64) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		if y.only != nil && from == 0 {
			yield(to-1, y.only)
			return
		}
		padding := make([]byte, y.padding)
		for offset := from; offset < to; offset++ {
			b := batchAt(offset)
			b.Records = batch.AppendRecord(nil, kmsg.Record{Value: append(t.label(offset), padding...)})
			if !yield(offset, batch.Encode(b)) {
				return
			}
		}
	}
}

// writeSegment returns the size of the log.
func writeSegment(folder logdir.Folder, base int64, batches iter.Seq2[int64, []byte]) (int64, error) {
	be := binary.BigEndian
	var log, offsets, times []byte
	for offset, data := range batches {
		relative := uint32(offset - base)
		if len(log) > 0 { // Kafka gives the first batch no entry.
			offsets = be.AppendUint32(be.AppendUint32(offsets, relative), uint32(len(log)))
		}
		times = be.AppendUint32(be.AppendUint64(times, uint64(timeOf(offset).UnixMilli())), relative)
		log = append(log, data...)
	}
	files := map[string][]byte{".log": log, ".index": offsets, ".timeindex": times, ".snapshot": emptySnapshot}
	for suffix, content := range files {
		if err := os.WriteFile(folder.File(base, suffix), content, 0o644); err != nil {
			return 0, err
		}
	}
	return int64(len(log)), nil
}

// writePartition fills in the offsets and the size of t.
func (y layout) writePartition(logDir string, t *topic) error {
	dir := filepath.Join(logDir, fmt.Sprintf("%s-%d", t.name, t.partition))
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	t.end = y.segments * y.records
	for base := int64(0); base < t.end; base += y.records {
		size, err := writeSegment(logdir.Folder(dir), base, y.batchesOf(*t, base, base+y.records))
		if err != nil {
			return err
		}
		t.bases = append(t.bases, base)
		t.size += size
	}
	if _, err := writeSegment(logdir.Folder(dir), t.end, y.batchesOf(*t, t.end, t.end+1)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "leader-epoch-checkpoint"), firstEpoch, 0o644)
}

// prepare makes topics that are not yet tiered, and returns all their partitions.
func (l *large) prepare(ctx context.Context, y layout) (partitions []topic, err error) {
	for range y.topics {
		l.serial++
		for i := range int32(y.partitions) {
			t := topic{name: fmt.Sprint(benchPrefix, l.serial), partition: i, labelled: y.only == nil}
			if err := y.writePartition(l.broker.LogDir(), &t); err != nil {
				return nil, err
			}
			partitions = append(partitions, t)
		}
	}
	settings := map[string]*string{"retention.ms": kadm.StringPtr("-1"), "segment.ms": kadm.StringPtr("100000000000")}
	if y.rolls {
		settings["segment.ms"] = kadm.StringPtr("500") // Kafka compares the records' own times.
	}
	admin := kadm.NewClient(l.client)
	created, err := admin.CreateTopics(ctx, int32(y.partitions), 1, settings, namesOf(partitions)...)
	if err := errors.Join(err, created.Error()); err != nil {
		return nil, err
	}
	for i, t := range partitions {
		partitions[i].id = created[t.name].ID
	}
	return partitions, lab.Poll(ctx, patience, func(ctx context.Context) error {
		return expectOffsets(ctx, l.connection(), partitions, latest, func(t topic) int64 { return t.end + 1 })
	})
}

// namesOf returns each topic's name once. The partitions of a topic are next to each other.
func namesOf(partitions []topic) (names []string) {
	for i, t := range partitions {
		if i == 0 || partitions[i-1].name != t.name {
			names = append(names, t.name)
		}
	}
	return names
}

// upload turns tiering on, and waits until the closed segments are in the bucket.
func (l *large) upload(ctx context.Context, partitions []topic) error {
	goal := l.store.manifests.Load()
	for _, t := range partitions {
		goal += int64(len(t.bases))
	}
	on := lab.Settings{"local.retention.bytes": "1", "remote.storage.enable": l.cluster.Tiered()["remote.storage.enable"]}
	for _, name := range namesOf(partitions) {
		if err := lab.Alter(ctx, l.client, name, on); err != nil {
			return err
		}
	}
	l.tieredCount += int64(len(partitions))
	return l.awaitManifests(ctx, goal)
}

func (l *large) awaitManifests(ctx context.Context, goal int64) error {
	for l.store.manifests.Load() < goal {
		time.Sleep(5 * time.Millisecond)
		if ctx.Err() != nil {
			return fmt.Errorf("%d segments were not uploaded: %w", goal-l.store.manifests.Load(), ctx.Err())
		}
	}
	return nil
}

// awaitLocalDeletes waits until the broker has only the open segments, which also shows that every copy has finished.
func (l *large) awaitLocalDeletes(ctx context.Context, partitions []topic) error {
	for _, t := range partitions {
		err := lab.Poll(ctx, patience, func(context.Context) error {
			if len(l.broker.LocalSegments(t.name, t.partition)) > 1 {
				return fmt.Errorf("the local segments of %s-%d stay", t.name, t.partition)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// stored makes topics whose closed segments are only in the bucket.
func (l *large) stored(ctx context.Context, y layout) ([]topic, error) {
	partitions, err := l.prepare(ctx, y)
	if err != nil {
		return nil, err
	}
	if err := l.upload(ctx, partitions); err != nil {
		return nil, err
	}
	return partitions, l.awaitLocalDeletes(ctx, partitions)
}

// shared returns *partitions, which it makes the first time.
func (l *large) shared(ctx context.Context, partitions *[]topic, y layout) (_ []topic, err error) {
	if *partitions == nil {
		*partitions, err = l.stored(ctx, y)
	}
	return *partitions, err
}

// produceAt writes the record that belongs at offset, which must be the partition's next.
func (l *large) produceAt(ctx context.Context, t topic, offset int64) error {
	r := &kgo.Record{Topic: t.name, Partition: t.partition, Value: t.label(offset), Timestamp: timeOf(offset)}
	if err := l.client.ProduceSync(ctx, r).FirstErr(); err != nil {
		return err
	}
	if r.Offset != offset {
		return fmt.Errorf("%s: a record for offset %d was given %d", t.name, offset, r.Offset)
	}
	return nil
}
