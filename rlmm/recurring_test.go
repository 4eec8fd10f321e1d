package rlmm

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tierd/tierd/segment"
)

// BenchmarkRecurringWork does once what a daemon does every few seconds, while nothing changes.
// A third of the segments are deleted, and in their grace. The time should not follow the number of segments.
func BenchmarkRecurringWork(b *testing.B) {
	const partitions = 200
	for _, segments := range []int64{150, 1500} {
		b.Run(fmt.Sprint(partitions*segments, "Segments"), func(b *testing.B) {
			m := New(nil, Options{BrokerID: 1, Bucket: struct{ Bucket }{}, DeleteGrace: time.Hour})
			shape := Shape{Leaders: []int32{1}}
			shards := m.newShards(shape)
			m.setShards(shards, shape.Leaders, nil)
			s := shards[0]
			s.loaded = true
			for offset := range segments {
				for index := range int32(partitions) {
					md := segment.Metadata{StartOffset: offset, EndOffset: offset, Epochs: []segment.Epoch{{}}, EventTime: time.Now().UnixMilli()}
					md.ID.Partition = segment.Partition{Topic: "orders", Index: index}
					kbin.AppendInt64(md.ID.UUID[:0], offset)
					s.applyToPartition(event{kind: startKind, meta: md})
					s.applyToPartition(event{kind: finishKind, meta: md})
					if offset < segments/3 {
						s.applyToPartition(event{kind: deleteKind, meta: md})
					}
				}
			}
			sweeper := newSweeper(m.Client, m.opts.Bucket)
			for b.Loop() {
				m.trackRecordedCopies()
				plan, _ := sweeper.plan(s)
				due, _, _ := m.Garbage()
				summaries, _ := m.Summaries()
				if !plan.isEmpty() || due != 0 || len(summaries) != partitions {
					b.Fatalf("got %+v, %d bytes due and %d summaries", plan, due, len(summaries))
				}
			}
		})
	}
}
