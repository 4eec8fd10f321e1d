package fake

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// TopicPartition returns the only partition of one of the topics of [FillTopics]. Their names sort as their numbers do.
func TopicPartition(number int) segment.Partition {
	return segment.Partition{Topic: fmt.Sprintf("topic%04d", number), TopicID: segment.UUID{1, byte(number >> 8), byte(number)}}
}

// FillTopics stores topics with one partition each, and returns their segments by topic.
// Each has a descriptor, and three small segments with the offsets 0, 1 and 2.
func FillTopics(t testing.TB, bucket *rsm.Bucket, topics int) [][]segment.Metadata {
	t.Helper()
	var partitions []segment.Partition
	for number := range topics {
		partitions = append(partitions, TopicPartition(number))
	}
	return FillPartitions(t, bucket, partitions)
}

// FillPartitions is [FillTopics] for any partitions.
func FillPartitions(t testing.TB, bucket *rsm.Bucket, partitions []segment.Partition) [][]segment.Metadata {
	t.Helper()
	stored := make([][]segment.Metadata, len(partitions))
	for offset := range int64(3) {
		s := NewTimedSegment(t, offset, 0, 1000+offset)
		for i, p := range partitions {
			s.ID.Partition = p
			s.State = segment.CopyStarted
			if err := s.Upload(t.Context(), bucket); err != nil {
				t.Fatal(err)
			}
			s.State = segment.CopyFinished
			stored[i] = append(stored[i], s.Metadata)
		}
	}
	for _, p := range partitions {
		if err := bucket.WriteDescriptor(t.Context(), p, rsm.Descriptor{ClusterID: "cluster", Partitions: p.Index + 1}); err != nil {
			t.Fatal(err)
		}
	}
	return stored
}

const roundTrip = 30 * time.Millisecond

// A Delay makes each call of a fake take one round trip, and so counts in virtual time how many are made in series.
type Delay struct {
	began time.Time

	mu            sync.Mutex
	inFlight, top int
}

// NewDelay returns a Delay that counts from now.
func NewDelay() *Delay { return &Delay{began: time.Now()} }

// Hook is a [Hook].
func (d *Delay) Hook(_ context.Context, _ string, do func() error) error {
	d.add(1)
	defer d.add(-1)
	time.Sleep(roundTrip)
	return do()
}

func (d *Delay) add(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inFlight += n
	d.top = max(d.top, d.inFlight)
}

// Check fails the test if the time so far is that of more round trips than inSeries, or if more calls than atOnce have overlapped.
func (d *Delay) Check(t testing.TB, work string, inSeries, atOnce int) {
	t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	trips := int(time.Since(d.began) / roundTrip)
	t.Logf("%s: %d round trips in series, and %d at once", work, trips, d.top)
	if trips > inSeries || d.top > atOnce {
		t.Errorf("%s: want at most %d in series, and %d at once", work, inSeries, atOnce)
	}
}
