package rlmm

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/segment"
)

var update = flag.Bool("update", false, "write the golden file of a new format")

func goldenEvents() []event {
	keyed := segment.Partition{TopicID: segment.UUID{1, 15: 2}, Index: 7}
	named := keyed
	named.Topic = "orders"
	id := segment.ID{Partition: keyed, UUID: segment.UUID{3, 15: 4}}
	stamp := func(id segment.ID, custom []byte) segment.Metadata {
		return segment.Metadata{ID: id, BrokerID: 5, EventTime: 1798209775017, Custom: custom}
	}
	start := stamp(segment.ID{Partition: named, UUID: id.UUID}, nil)
	start.StartOffset, start.EndOffset, start.MaxTimestamp, start.Size, start.TxnIndexEmpty = 100, 199, 1798209772039, 22639, true
	start.Epochs = []segment.Epoch{{Epoch: 2, Start: 100}, {Epoch: 4, Start: 150}}
	mark := func(first, last int64) segment.Metadata {
		m := stamp(segment.ID{Partition: keyed}, nil)
		m.StartOffset, m.EndOffset = first, last
		return m
	}
	return []event{
		{kind: layoutKind, meta: stamp(segment.ID{}, nil), shards: 8},
		{kind: claimKind, meta: stamp(segment.ID{Partition: named}, nil), mode: pluginMode, logStart: 9},
		{kind: deletionKind, meta: stamp(segment.ID{Partition: keyed}, nil)},
		{kind: startKind, meta: start},
		{kind: finishKind, meta: stamp(id, []byte("custom"))},
		{kind: deleteKind, meta: stamp(id, nil)},
		{kind: abandonKind, meta: stamp(id, nil)},
		{kind: logStartKind, meta: mark(150, 0), epoch: 4},
		{kind: gapKind, meta: mark(200, 299), epoch: 4},
		{kind: importKind, meta: stamp(segment.ID{}, nil)},
		{kind: holdKind, meta: stamp(segment.ID{Partition: segment.Partition{Topic: "orders"}}, []byte("order"))},
		{kind: replyKind, meta: stamp(segment.ID{Partition: segment.Partition{Topic: "orders"}}, []byte("reply"))},
	}
}

func enclosedEvents() []event {
	id := segment.ID{Partition: segment.Partition{TopicID: segment.UUID{1, 15: 2}, Index: 7}, UUID: segment.UUID{3, 15: 4}}
	const at = 1798209775017
	return []event{
		{kind: bindingKind, meta: segment.Metadata{BrokerID: 5, EventTime: at},
			binding: &binding{id: segment.UUID{6}, location: segment.UUID{7}, since: 8, claimsSince: 9, broker: 5, written: time.UnixMilli(at)}},
		{kind: unexplainedKind, meta: segment.Metadata{ID: id, BrokerID: 5, EventTime: at}},
		{kind: epochKind, meta: segment.Metadata{ID: segment.ID{Partition: id.Partition}, BrokerID: 5, EventTime: at, StartOffset: 150}, epoch: 4, previous: 2},
		{kind: droppedKind, meta: segment.Metadata{ID: segment.ID{Partition: id.Partition}, BrokerID: 5, EventTime: at, StartOffset: 170}, epoch: 4},
	}
}

// A version that knows no envelope must take each for a reply to a hold that does not exist.
func TestEnvelopesHarmNoOtherVersion(t *testing.T) {
	for _, e := range enclosedEvents() {
		outer, err := decodePlain(e.record())
		if err != nil || outer.kind != replyKind || segment.CheckTopicName(outer.meta.ID.Partition.Topic) == nil {
			t.Errorf("kind %d reads as %+v: %v", e.kind, outer, err)
		}
	}
	s := &shard{}
	s.reset()
	s.apply(enclose(Record{Key: []byte{99, 1}, Value: []byte{7}}, 0))
	if len(s.unreadable)+len(s.holds) > 0 {
		t.Errorf("an envelope of a later version left %v and %v", s.unreadable, s.holds)
	}
}

func TestVersion1(t *testing.T) {
	checkGolden(t, "testdata/v1.hex", goldenEvents())
	checkGolden(t, "testdata/v1-envelopes.hex", enclosedEvents())
}

func checkGolden(t *testing.T, file string, events []event) {
	var written strings.Builder
	for _, e := range events {
		fmt.Fprintf(&written, "%x %x\n", e.record().Key, e.record().Value)
	}
	if *update {
		_ = os.WriteFile(file, []byte(written.String()), 0o644)
	}
	golden, err := os.ReadFile(file)
	if err != nil || string(golden) != written.String() {
		t.Fatalf("the records differ from %s (%v):\n%s", file, err, &written)
	}
	lines := strings.Split(string(golden), "\n")
	for i, want := range events {
		var r Record
		_, _ = fmt.Sscanf(lines[i], "%x %x", &r.Key, &r.Value)
		if got, err := decode(r); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("read %+v, %v; want %+v", got, err, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, e := range goldenEvents() {
		f.Add(e.record().Key, e.record().Value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		s := &shard{hideFrom: segment.DeleteStarted}
		s.reset()
		s.apply(Record{key, value})
		if e, err := decode(Record{key, value}); err == nil {
			if again, err := decode(e.record()); err != nil || !reflect.DeepEqual(again, e) {
				t.Errorf("%+v came back as %+v, %v", e, again, err)
			}
		}
		if s.apply(Record{Key: key}); len(s.partitions)+len(s.holds)+len(s.unreadable) > 0 {
			t.Error("its tombstone did not undo the record")
		}
	})
}
