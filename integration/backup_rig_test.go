package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

const (
	backupInterval = 2 * time.Second
	backupSegment  = 15 * time.Second
)

var backedUp = lab.Settings{
	"rsm.config.backup.enable":      "true",
	"rsm.config.backup.interval.ms": fmt.Sprint(backupInterval.Milliseconds()),
	"rsm.config.backup.segment.ms":  fmt.Sprint(backupSegment.Milliseconds()),
}

// cleanedAtOnce makes the cleaner take values and tombstones within seconds.
var cleanedAtOnce = lab.Settings{
	"cleanup.policy": "compact", "segment.ms": "500", "min.cleanable.dirty.ratio": "0.0", "delete.retention.ms": "1000",
}

func (r *rig) createWith(t *testing.T, topic string, partitions int32, settings lab.Settings) {
	t.Helper()
	configs := map[string]*string{}
	for key, value := range settings {
		if value != "" {
			configs[key] = &value
		}
	}
	_, err := r.admin.CreateTopic(bounded(t), partitions, int16(len(r.Brokers)), configs, topic)
	check(t, err)
	r.endOf(t, topic)
}

func (r *rig) addresses() string {
	var all []string
	for _, b := range r.Brokers {
		all = append(all, b.Addr)
	}
	return strings.Join(all, ",")
}

// start runs a program until the test ends.
func start(t *testing.T, name string, args ...string) *lab.Process {
	t.Helper()
	p, err := lab.Start(filepath.Join(t.TempDir(), "log"), nil, name, args...)
	check(t, err)
	t.Cleanup(p.Kill)
	return p
}

type backupStatus struct {
	Backup struct {
		Life         string
		RestorePoint time.Time
		HeldUpBy     []struct{ Topic string }
		Warnings     []string
	}
}

func backupStatusOf(t *testing.T, b *lab.Broker) (status backupStatus, text string) {
	stdout, stderr, _ := attempt(t, b.File(), "status", "--json")
	_ = json.Unmarshal([]byte(stdout), &status)
	return status, stdout + stderr
}

// awaitPoint waits for a complete restore point from after the call, with no warning, and returns its time.
func awaitPoint(t *testing.T, b *lab.Broker) (at time.Time) {
	t.Helper()
	since := time.Now()
	eventually(t, func(context.Context) error {
		status, text := backupStatusOf(t, b)
		at = status.Backup.RestorePoint
		if at.Before(since) || status.Backup.Warnings != nil {
			return fmt.Errorf("no restore point after %v: %s", since, text)
		}
		return nil
	})
	return at
}

// A place is one offset of a topic.
type place struct {
	topic     string
	partition int32
	offset    int64
}

func placeOf(r *kgo.Record) place { return place{r.Topic, r.Partition, r.Offset} }

// A ledger has the records that were acknowledged.
type ledger struct {
	mu     sync.Mutex
	values map[place]string
	times  map[place]time.Time
}

func newLedger() *ledger { return &ledger{values: map[place]string{}, times: map[place]time.Time{}} }

func (l *ledger) promise(r *kgo.Record, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.values[placeOf(r)], l.times[placeOf(r)] = string(r.Value), time.Now()
	}
}

// keepWriting produces what next returns, every 10 ms, until the returned function is called.
func (l *ledger) keepWriting(t *testing.T, r *rig, next func(serial int) []*kgo.Record) (stop func()) {
	client, err := r.Client()
	check(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for serial := 0; ctx.Err() == nil; serial++ {
			for _, record := range next(serial) {
				client.Produce(ctx, record, l.promise)
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		writing.Wait()
		client.Close()
	})
	t.Cleanup(stop)
	return stop
}

// check fails unless restored has each record of its topic that was acknowledged by a time, once and at its offset.
func (l *ledger) check(t *testing.T, topic string, restored []*kgo.Record, by time.Time) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	got, seen := map[place]string{}, map[string]bool{}
	for _, r := range restored {
		at := place{topic, r.Partition, r.Offset}
		if want, ok := l.values[at]; seen[string(r.Value)] || (ok && want != string(r.Value)) {
			t.Fatalf("%v has %.30q, which is a repeat or is not %.30q", at, r.Value, want)
		}
		got[at], seen[string(r.Value)] = string(r.Value), true
	}
	var owed int
	var firstLost time.Time
	for at, acknowledged := range l.times {
		if _, ok := got[at]; at.topic == topic && !ok && (firstLost.IsZero() || acknowledged.Before(firstLost)) {
			firstLost = acknowledged
		}
		if at.topic == topic && acknowledged.Before(by) {
			owed++
		}
	}
	if owed == 0 || (!firstLost.IsZero() && firstLost.Before(by)) {
		t.Errorf("%s: of %d records that were acknowledged by %v, one from %v is lost", topic, owed, by, firstLost)
	}
	if !firstLost.IsZero() {
		t.Logf("%s: %d records are back, and the first that is lost is %v newer than it had to be", topic, len(restored), firstLost.Sub(by))
	}
}

// readTopic returns the committed records of all partitions. Each partition first gets one more, which shows where it ends.
func (r *rig) readTopic(t *testing.T, topic string) (records []*kgo.Record) {
	t.Helper()
	partitions, err := r.describe(bounded(t), topic)
	check(t, err)
	const fence = "the end"
	ends := map[int32]int64{}
	for index := range partitions {
		last, err := r.client.ProduceSync(bounded(t), &kgo.Record{Topic: topic, Partition: index, Key: []byte(fence), Value: []byte(fence)}).First()
		check(t, err)
		ends[index] = last.Offset
	}
	client, err := r.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(committed), kgo.FetchMaxWait(200*time.Millisecond))
	check(t, err)
	defer client.Close()
	for ctx := bounded(t); len(ends) > 0; {
		fetches := client.PollFetches(ctx)
		check(t, ctx.Err())
		for record := range fetches.RecordsAll() {
			end, isOpen := ends[record.Partition]
			if isOpen && string(record.Value) != fence {
				records = append(records, record)
			}
			if record.Offset >= end {
				delete(ends, record.Partition)
			}
		}
	}
	return records
}

// tableOf returns the last value of each key, and leaves out the deleted ones.
func tableOf(records []*kgo.Record) map[string]string {
	table := map[string]string{}
	for _, r := range records {
		table[string(r.Key)] = string(r.Value)
		if r.Value == nil {
			delete(table, string(r.Key))
		}
	}
	return table
}

func (r *rig) commit(t *testing.T, group, topic string, offset int64) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		answers, err := r.admin.CommitOffsets(ctx, group, kadm.Offsets{topic: {0: {Topic: topic, At: offset, LeaderEpoch: -1, Metadata: "a note"}}})
		return errors.Join(err, answers.Error())
	})
}

func (r *rig) committedBy(t *testing.T, group string) kadm.OffsetResponses {
	t.Helper()
	offsets, err := r.admin.FetchOffsets(bounded(t), group)
	check(t, errors.Join(err, offsets.Error()))
	return offsets
}
