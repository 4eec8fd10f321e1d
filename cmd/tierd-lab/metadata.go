package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

const (
	kafkasManager = "org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager"
	survivors     = 100
	offsetsEach   = 1000
)

// metadata uses the broker that tiers nothing, so that no daemon sweeps the made-up partitions.
// The peer's column is Kafka's own metadata manager.
func (b *bench) metadata(ctx context.Context) error {
	m := metadataBench{b.untiered, b.plugin, b.mb * 1000}
	m.report.rehearsing = false
	defer quietGC() // Until then the collector runs as in a daemon.
	usualGC()
	if err := m.churn(ctx); err != nil {
		return err
	}
	if b.peer != nil {
		b.peer.rehearsing = false
		if err := (metadataBench{b.untiered, b.peer, m.count}).churnOfKafkas(ctx); err != nil {
			return err
		}
	}
	return m.large(ctx)
}

type metadataBench struct {
	*subject
	report *subject
	count  int64
}

func madeUp(index int32) segment.Partition {
	return segment.Partition{TopicID: segment.UUID{15: 77}, Topic: "made-up", Index: index}
}

func segmentsOf(p segment.Partition, from, to int64) (segments []segment.Metadata) {
	for i := from; i < to; i++ {
		m := segment.Metadata{
			ID: segment.ID{Partition: p}, StartOffset: i * offsetsEach, EndOffset: (i+1)*offsetsEach - 1, Size: 1 << 20,
			State: segment.CopyFinished, Epochs: []segment.Epoch{{Start: i * offsetsEach}},
		}
		binary.BigEndian.PutUint64(m.ID.UUID[:], rand.Uint64())
		segments = append(segments, m)
	}
	return segments
}

func (m metadataBench) load(ctx context.Context) (*rlmm.Manager, error) {
	manager := rlmm.New(rlmm.NewTopic(m.client, rlmm.TopicOptions{}), rlmm.Options{})
	return manager, manager.Load(ctx)
}

// drive runs a metadata manager in a JVM of its own, as a broker would, and returns the figure that it prints.
func (m metadataBench) drive(ctx context.Context, class, work string, partition int32, count int64) (float64, error) {
	libs, err := lab.KafkaLibs(ctx, lab.KafkaVersion)
	if err != nil {
		return 0, err
	}
	classPath := filepath.Join(libs, "*") + string(os.PathListSeparator) + filepath.Join(lab.Root(), "bin/tierd-plugin.jar")
	out, err := exec.CommandContext(ctx, "java", lab.Java(classPath, "-Xmx2g", "-XX:TieredStopAtLevel=4", filepath.Join(lab.Root(), "cmd/tierd-lab/MetadataDriver.java"),
		class, m.broker.Addr, m.broker.Dir, fmt.Sprint(partition), work, fmt.Sprint(count))...).CombinedOutput()
	_, figure, _ := strings.Cut(string(out), "RESULT ")
	value, bad := strconv.ParseFloat(strings.SplitN(figure, "\n", 2)[0], 64)
	if err = errors.Join(err, bad); err != nil {
		return 0, fmt.Errorf("%s of %s: %w\n%s", work, class, err, out[max(0, len(out)-3000):])
	}
	return value, nil
}

func (m metadataBench) topicBytes(topic string) (size int64) {
	for shard := range int32(8) {
		for _, file := range m.broker.LocalSegments(topic, shard) {
			if info, err := os.Stat(file); err == nil {
				size += info.Size()
			}
		}
	}
	return size
}

func (m metadataBench) measureStart(ctx context.Context, class, topic string, partition int32, startRow, bytesRow string) error {
	ms, err := m.drive(ctx, class, "start", partition, survivors)
	m.report.record(startRow, ms)
	m.report.record(bytesRow, float64(m.topicBytes(topic))/1000)
	return err
}

func (m metadataBench) churnOfKafkas(ctx context.Context) error {
	_, err := m.drive(ctx, kafkasManager, "churn", 0, survivors)
	if err == nil {
		err = m.measureStart(ctx, kafkasManager, rlmm.PredecessorName, 0, quietStart, quietBytes)
	}
	if err == nil {
		_, err = m.drive(ctx, kafkasManager, "churn", 1, m.count/5+survivors)
	}
	if err == nil {
		err = m.measureStart(ctx, kafkasManager, rlmm.PredecessorName, 1, churnStart, churnBytes)
	}
	_, _ = kadm.NewClient(m.client).DeleteTopic(ctx, rlmm.PredecessorName) // tierd's manager would follow it.
	return err
}

// churn writes the records that a broker's calls would, in batches. It shortens the topic's hours to a minute.
func (m metadataBench) churn(ctx context.Context) error {
	manager, err := m.load(ctx)
	if err == nil {
		err = manager.Adopt(ctx, madeUp(0), rlmm.Adoption{Segments: segmentsOf(madeUp(0), 0, survivors)})
	}
	if err == nil {
		err = m.measureStart(ctx, config.MetadataClass, rlmm.TopicName, 0, quietStart, quietBytes)
	}
	if err == nil {
		err = lab.Alter(ctx, m.client, rlmm.TopicName, lab.Settings{"delete.retention.ms": "60000", "segment.ms": "1000", "max.compaction.lag.ms": "1000"})
	}
	gone := segmentsOf(madeUp(1), 0, m.count/5)
	if err == nil {
		err = manager.Adopt(ctx, madeUp(1), rlmm.Adoption{Segments: gone})
	}
	for _, state := range []segment.State{segment.DeleteStarted, segment.DeleteFinished} {
		updates := make([]rlmm.Update, len(gone))
		for i := range gone {
			updates[i] = rlmm.Update{Segment: gone[i].ID.UUID, State: state}
		}
		if err == nil {
			_, err = manager.Delete(ctx, madeUp(1), rlmm.Explained, updates...)
		}
	}
	// The cleaner takes only closed segments, and only a write closes one.
	for i := int64(0); i < min(m.count/10_000, 16) && err == nil; i++ {
		time.Sleep(5 * time.Second)
		err = manager.SetLogStart(ctx, madeUp(1), 0, 0)
	}
	if err != nil {
		return err
	}
	return m.measureStart(ctx, config.MetadataClass, rlmm.TopicName, 0, churnStart, churnBytes)
}

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// large has a partition of a tenth of the segments, and 900 of a thousandth.
func (m metadataBench) large(ctx context.Context) error {
	const big, small = 2, 3
	manager, err := m.load(ctx)
	if err == nil {
		err = manager.Adopt(ctx, madeUp(big), rlmm.Adoption{Segments: segmentsOf(madeUp(big), 0, m.count/10)})
	}
	for i := int32(small); i < small+900 && err == nil; i++ {
		err = manager.Adopt(ctx, madeUp(i), rlmm.Adoption{Segments: segmentsOf(madeUp(i), 0, m.count/1000)})
	}
	if err != nil {
		return err
	}
	before, began := heap(), time.Now()
	if manager, err = m.load(ctx); err != nil {
		return err
	}
	m.report.record(loadTime, time.Since(began).Seconds())
	m.report.record(loadBytes, (heap()-before)/float64(m.count))
	for row, c := range map[string]struct {
		partition int32
		segments  int64
	}{findSmall: {small, m.count / 1000}, findLarge: {big, m.count / 10}} {
		const lookups = 100_000
		began = time.Now()
		for range lookups {
			if _, ok, err := manager.Find(ctx, madeUp(c.partition), 0, rand.Int64N(c.segments*offsetsEach)); !ok {
				return errors.Join(errors.New("a lookup found nothing"), err)
			}
		}
		m.report.record(row, float64(time.Since(began).Nanoseconds())/lookups)
	}
	ms, err := m.drive(ctx, config.MetadataClass, "list", big, m.count/10)
	m.report.record(listTime, ms)
	return err
}
