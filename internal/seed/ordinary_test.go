package seed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func (b *testBroker) ChooseLogDirs(_ context.Context, _ int32, _ string, partitionsIn map[string][]int32) error {
	b.chosenDirs = partitionsIn
	return nil
}

// The attributes of a batch.
const transactional, marker = 0x10, 0x30

// storeSource stores the offsets 0 to 9 in two segments. Producer 1 aborts, 2 commits, and 3 does not end. Producer 4 has no transaction.
func (b *testBroker) storeSource() *fake.Store {
	store := fake.NewStore()
	var err error
	b.bucket, err = rsm.New(store, rsm.Options{})
	must(b.t, err)
	producers := []int64{4, 4, 1, 2, 4, 1, 1, 2, 3, 2}
	attributes := []int16{0, 0, transactional, transactional, 0, transactional, marker, transactional, transactional, marker}
	for _, first := range []int64{0, 5} {
		s := fake.NewTimedSegment(b.t, first, 0, 1, 1, 1, 1, 1)
		s.ID.Partition.Index = 0
		s.Log = nil
		for offset := first; offset < first+5; offset++ {
			s.Log = append(s.Log, batch.Encode(kmsg.RecordBatch{
				FirstOffset: offset, Attributes: attributes[offset], ProducerID: producers[offset], MaxTimestamp: 1,
				NumRecords: 1, Records: batch.AppendRecord(nil, kmsg.Record{}),
			})...)
		}
		aborted := segment.AbortedTransaction{Producer: 1, First: 2, Last: 6, Stable: 3}
		must(b.t, errors.Join(os.WriteFile(s.Source.Log, s.Log, 0o600), os.WriteFile(s.Source.TransactionIndex, aborted.AppendTo(nil), 0o600)))
		must(b.t, s.Upload(b.t.Context(), b.bucket))
	}
	return store
}

const sourceBytes = 680

// sendOrdinary gives a command for the offsets from 1 on.
func (b *testBroker) sendOrdinary(serial string, step Step) {
	records := &Records{Bytes: sourceBytes, CutOff: []journal.Part{{Producer: 3, First: 8, Last: 9}}}
	command := Command{
		Version: OrdinaryVersion, Serial: serial, Step: step, Source: fake.Partition.TopicID, SourceTopic: fake.Partition.Topic,
		Seeds: []Seed{{Broker: 1, Start: 1, End: 10, Next: 100, Records: records}},
	}
	must(b.t, b.restore.SetRestoreLock(b.t.Context(), "new", command.Encode()))
}

// placed returns the partition's folder, and its batches as text.
func (b *testBroker) placed() (folder, batches string) {
	files, err := filepath.Glob(b.dir + "/*/new-0/*.log")
	must(b.t, err)
	for _, file := range files {
		folder, _ = filepath.Rel(b.dir, filepath.Dir(file))
		log, err := os.ReadFile(file)
		must(b.t, err)
		_, err = segment.NewChecker(segment.Metadata{EndOffset: 99, Size: int64(len(log))}, 0).Write(log)
		must(b.t, err)
		for len(log) > 0 {
			one, err := segment.ParseBatch(log)
			must(b.t, err)
			if one.Producer != -1 || one.Transactional {
				b.t.Errorf("a batch has its producer: %+v", one)
			}
			batches += fmt.Sprintf(" %d-%d", one.FirstOffset, one.LastOffset)
			log = log[one.Size:]
		}
	}
	return folder, batches
}

const committedBatches = " 1-1 3-3 4-4 7-99"

func (b *testBroker) wantError(part string, final bool) {
	b.t.Helper()
	if got := b.runSeeder(); !strings.Contains(got.Error, part) || got.Final != final {
		b.t.Errorf("the reply is %+v, want %q in it", got, part)
	}
}

func TestAnOrdinaryTopicGetsTheCommittedRecords(t *testing.T) {
	withBroker(t, func(t *testing.T, b *testBroker) {
		store := b.storeSource()
		b.sendOrdinary("1", Download)
		b.wantReply(Reply{Serial: "1", Bytes: sourceBytes})
		b.wantLogs()

		store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.Contains(call, ".log") {
				t.Errorf("it downloads again: %s", call)
			}
			return do()
		})
		b.sendOrdinary("2", Create)
		b.wantReply(Reply{Serial: "2", Bytes: sourceBytes})
		folder, batches := b.placed()
		if batches != committedBatches || len(b.chosenDirs[filepath.Join(b.dir, filepath.Dir(folder))]) != 1 {
			t.Fatalf("%s has%s, and the broker looks in %v", folder, batches, b.chosenDirs)
		}

		b.createTopic()
		b.sendOrdinary("3", Confirm)
		b.wantError("has not opened new-0", false)
		b.adopt(folder)
		b.wantReply(Reply{Serial: "3"})
		b.sendOrdinary("4", Cancel)
		b.wantReply(Reply{Serial: "4"})
		b.wantLogs(folder+"/1", folder+"/5", folder+"/100")
	})
}

func TestATopicThatLacksTheDownloadIsNotConfirmed(t *testing.T) {
	withBroker(t, func(t *testing.T, b *testBroker) {
		b.storeSource()
		b.sendOrdinary("1", Download)
		b.runSeeder()
		b.createTopic()
		must(t, os.Mkdir(b.dir+"/a/new-0", 0o700))
		b.adopt("a/new-0")
		b.sendOrdinary("2", Create)
		b.wantError("the topic new exists", true)
		b.sendOrdinary("3", Confirm)
		b.wantError("does not hold the restored records", true)
		b.sendOrdinary("4", Cancel)
		b.wantReply(Reply{Serial: "4"})
		if left, _ := filepath.Glob(b.dir + "/*/*"); len(left) != 1 {
			t.Errorf("left %v", left)
		}
	})
}

func TestADownloadHasNoGapThatThePlanLacks(t *testing.T) {
	withBroker(t, func(t *testing.T, b *testBroker) {
		b.storeSource()
		lost := fake.NewSegment(t, 0, 4)
		lost.ID.Partition.Index = 0
		must(t, b.bucket.Delete(t.Context(), lost.Metadata))
		b.sendOrdinary("1", Create)
		b.wantError("the bucket lacks 4 of its offsets, and the plan says 0", true)
		b.wantLogs()
	})
}

func TestADownloadOutlastsAFailureOfEachCall(t *testing.T) {
	for n, failed := int32(1), true; failed; n++ {
		withBroker(t, func(t *testing.T, b *testBroker) {
			var calls atomic.Int32
			b.storeSource().SetHook(func(_ context.Context, _ string, do func() error) error {
				if calls.Add(1) == n {
					return errors.New("injected")
				}
				return do()
			})
			b.sendOrdinary("1", Create)
			b.wantReply(Reply{Serial: "1", Bytes: sourceBytes})
			if _, batches := b.placed(); batches != committedBatches {
				t.Errorf("after call %d failed, it has%s", n, batches)
			}
			failed = calls.Load() >= n
		})
	}
}

func TestADownloadThatGoesOnSaysSo(t *testing.T) {
	withBroker(t, func(t *testing.T, b *testBroker) {
		b.storeSource().SetHook(func(ctx context.Context, call string, do func() error) error {
			if strings.Contains(call, ".log") {
				<-ctx.Done()
				return ctx.Err()
			}
			return do()
		})
		b.sendOrdinary("1", Download)
		if reply := b.runSeeder(); !reply.IsWorking() || reply.Serial != "1" {
			t.Errorf("the reply is %+v", reply)
		}
		if left, _ := filepath.Glob(b.dir + "/*/*"); left != nil {
			t.Errorf("a daemon that stops leaves %v", left)
		}
	})
}
