package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const historyPhase = "history"

// history counts the requests that it takes to find one record among many segments.
// A broker and MinIO would take minutes to store those, so it has no broker, and a store in memory.
func (b *bench) history(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	store, err := lab.StartStore(ctx, lab.Embedded, b.dir)
	if err != nil {
		return err
	}
	defer store.Stop()
	s := site{dir: b.dir, store: store}
	if s.bucket, err = lab.NewBucket(ctx, store, historyPhase); err != nil {
		return err
	}
	t := topic{name: benchPrefix + historyPhase, end: scale(b.mb).scaled(10_000)}
	objects, err := writeHistory(ctx, filepath.Join(b.dir, historyPhase), t)
	if err != nil {
		return err
	}
	var puts errgroup.Group
	puts.SetLimit(4)
	for key, data := range objects {
		puts.Go(func() error { return s.bucket.Put(ctx, key, data) })
	}
	if err := puts.Wait(); err != nil {
		return err
	}

	counts, err := s.catAt(ctx, t, t.end*9/10)
	if err != nil {
		return err
	}
	b.plugin.record(catGets, float64(counts.gets))
	b.plugin.record(catLists, float64(counts.lists))
	if counts, err = s.firstRecord(ctx, t); err != nil {
		return err
	}
	b.plugin.record(firstRecordGets, float64(counts.gets))
	b.plugin.record(firstRecordLists, float64(counts.lists))
	return nil
}

type readCounts struct{ gets, lists int64 }

func (s *shaper) readCounts() readCounts {
	return readCounts{gets: s.gets.Load(), lists: s.lists.Load()}
}

// writeHistory returns the objects of a partition with a segment for each offset. It makes them with the calls that a daemon uses.
func writeHistory(ctx context.Context, dir string, t topic) (map[string][]byte, error) {
	store := fake.NewStore()
	bucket, err := rsm.New(store, rsm.Options{})
	if err != nil {
		return nil, err
	}
	p := segment.Partition{Topic: t.name, TopicID: randomID()}
	for offset := range t.end {
		if err := uploadOne(ctx, bucket, logdir.Folder(dir), t, segment.ID{Partition: p, UUID: randomID()}, offset); err != nil {
			return nil, err
		}
	}
	if err := bucket.WriteDescriptor(ctx, p, rsm.Descriptor{Partitions: 1, Replicas: 1}); err != nil {
		return nil, err
	}
	if err := bucket.UpdateIndex(ctx, p, 0); err != nil {
		return nil, err
	}
	return store.Objects(), nil
}

func randomID() (id segment.UUID) {
	rand.Read(id[:])
	return id
}

// uploadOne stores the segment that has only the record at offset. The folder is for its files.
func uploadOne(ctx context.Context, bucket *rsm.Bucket, folder logdir.Folder, t topic, id segment.ID, offset int64) error {
	if err := os.Mkdir(string(folder), 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(string(folder))
	size, err := writeSegment(folder, offset, layout{padding: 1000}.batchesOf(t, offset, offset+1))
	if err != nil {
		return err
	}
	m := segment.Metadata{
		ID: id, StartOffset: offset, EndOffset: offset, Size: size, MaxTimestamp: timeOf(offset).UnixMilli(),
		EventTime: time.Now().UnixMilli(), BrokerID: 1, Epochs: []segment.Epoch{{Start: offset}}, TxnIndexEmpty: true,
	}
	c, err := rsm.NewCopy(m, rsm.Source{
		Log: folder.File(offset, ".log"), OffsetIndex: folder.File(offset, ".index"), TimeIndex: folder.File(offset, ".timeindex"),
		ProducerSnapshot: folder.File(offset, ".snapshot"), LeaderEpochs: firstEpoch,
	})
	if err != nil {
		return err
	}
	_, err = bucket.Upload(ctx, c)
	return err
}

// catAt returns the requests of a `tierd cat` at the time of the record at offset.
func (s site) catAt(ctx context.Context, t topic, offset int64) (readCounts, error) {
	lines, counts, err := s.command(ctx, "cat", t.name, "--at", timeOf(offset).Format(time.RFC3339), "-n", "1")
	if err != nil {
		return readCounts{}, err
	}
	isRight := len(lines) == 1 && lines[0].Offset == offset && strings.HasPrefix(lines[0].Value, string(t.label(offset)))
	if !isRight {
		return readCounts{}, fmt.Errorf("tierd cat at the time of offset %d printed %+v", offset, lines)
	}
	return counts.readCounts(), nil
}

// firstRecord returns the requests from a read replica's start until a consumer has the record at the log start.
func (s site) firstRecord(ctx context.Context, t topic) (readCounts, error) {
	v, err := s.startReplica(ctx)
	if err != nil {
		return readCounts{}, err
	}
	defer v.close()
	consumer, err := newConsumer(v.address, []topic{t}, func(topic) kgo.Offset { return kgo.NewOffset().AtStart() })
	if err != nil {
		return readCounts{}, err
	}
	defer consumer.Close()
	if err := expectRecord(ctx, consumer, t, 0); err != nil {
		return readCounts{}, err
	}
	return v.store.readCounts(), nil
}
