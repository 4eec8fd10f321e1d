package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/command/inventory"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A cluster has the topics of [fake.FillTopics], in its bucket and in its metadata.
type cluster struct {
	store    *fake.Store
	log      *fake.Log
	bucket   *rsm.Bucket
	metadata *rlmm.Client
	segments [][]segment.Metadata
}

func newCluster(t *testing.T, topics int) *cluster {
	store, log := fake.NewStore(), fake.NewLog(8)
	bucket, err := rsm.New(store, rsm.Options{})
	must(t, err)
	c := &cluster{store, log, bucket, rlmm.NewClient(log, rlmm.Options{Bucket: bucket}), fake.FillTopics(t, bucket, topics)}
	must(t, c.metadata.Load(t.Context()))
	for _, segments := range c.segments {
		must(t, c.metadata.Adopt(t.Context(), segments[0].ID.Partition, rlmm.Adoption{Segments: segments}))
	}
	return c
}

func (c *cluster) delay() *fake.Delay {
	delay := fake.NewDelay()
	c.store.SetHook(delay.Hook)
	c.log.SetHook(delay.Hook)
	return delay
}

// verify returns each problem as its kind, its topic and its first offset.
func (c *cluster) verify(t *testing.T, v *Verifier) (totals Totals, problems []string) {
	topics, err := catalog.Topics(t.Context(), c.bucket, "")
	must(t, err)
	v.Bucket = c.bucket
	v.Read = func(int) {}
	v.Report = func(p Problem) { problems = append(problems, fmt.Sprint(p.Kind, " ", p.Topic, " ", p.First)) }
	totals, err = v.Verify(t.Context(), topics, func(segment.Partition) bool { return true })
	must(t, err)
	return totals, problems
}

func TestManyTopicsAreVerifiedSideBySide(t *testing.T) {
	const atOnce = rsm.ParallelListings + parallelChecks
	atOnceIfDeep := map[bool]int{false: atOnce, true: atOnce + parallelChecks} // A scan opens its segment with two requests at once.
	for count, limit := range map[int]struct{ sound, deep, damaged int }{20: {12, 15, 25}, 200: {40, 70, 100}} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, count)
			for deep, inSeries := range map[bool]int{false: limit.sound, true: limit.deep} {
				delay := c.delay()
				var progress []Progress
				note := func(p Progress) { progress = append(progress, p) }
				totals, problems := c.verify(t, &Verifier{Metadata: c.metadata, Deep: deep, Progress: note})
				delay.Check(t, fmt.Sprintf("verify of %d, deep: %v", count, deep), inSeries, atOnceIfDeep[deep])
				if totals.Segments != int64(3*count) || problems != nil {
					t.Errorf("got %+v, %v", totals, problems)
				}
				last := Progress{Done: count, Partitions: count, Segments: totals.Segments}
				if len(progress) != 1+4*count || progress[0] != (Progress{Partitions: count}) || progress[4*count] != last {
					t.Errorf("the progress is %v", progress)
				}
			}

			// Every topic loses its middle segment.
			var lost []segment.Metadata
			var missing, gaps []string
			for _, segments := range c.segments {
				lost = append(lost, segments[1])
				missing = append(missing, "missing "+segments[1].ID.Partition.Topic+" 1")
				gaps = append(gaps, "gap "+segments[1].ID.Partition.Topic+" 1")
			}
			must(t, c.bucket.Delete(t.Context(), lost...))
			delay := c.delay()
			if _, problems := c.verify(t, &Verifier{Metadata: c.metadata}); !slices.Equal(problems, missing) {
				t.Errorf("with the metadata, the problems are %v", problems)
			}
			delay.Check(t, fmt.Sprint("verify of damaged ", count), limit.damaged, atOnce)

			began := time.Now()
			if _, problems := c.verify(t, &Verifier{}); !slices.Equal(problems, gaps) {
				t.Errorf("with no metadata, the problems are %v", problems)
			}
			if took := time.Since(began); took < descriptorLag || took > descriptorLag+2*time.Second {
				t.Errorf("the gaps of %d topics took %v", count, took)
			}
		})
	}
}

// Indexes and change lists are only hints. Neither ls nor verify counts them, even if they are damaged.
func TestHintsAreNeitherTopicsNorDamage(t *testing.T) {
	c := newCluster(t, 1)
	want, _ := c.verify(t, &Verifier{Metadata: c.metadata})
	p := fake.TopicPartition(0)
	c.store.Set(fmt.Sprintf("tierd-index/v1/%s-%s/0/%020d.json.zst", p.Topic, p.TopicID, 0), []byte("damaged"))
	if pages, err := c.bucket.IndexPages(t.Context(), p); len(pages) != 1 {
		t.Fatal(pages, err)
	}
	must(t, c.bucket.WriteChanges(t.Context(), segment.UUID{1}, nil))
	if got, problems := c.verify(t, &Verifier{Metadata: c.metadata}); got != want || problems != nil {
		t.Errorf("got %+v and %v, want %+v", got, problems, want)
	}
	topics, err := catalog.Topics(t.Context(), c.bucket, "")
	if err != nil || len(topics) != 1 {
		t.Fatal(topics, err)
	}
	if usage, err := inventory.Measure(t.Context(), c.bucket, topics[0].Partitions[0]); err != nil || usage.Bytes != want.Bytes {
		t.Errorf("ls shows %+v, %v", usage, err)
	}
}

// The first topic has lost a segment, for which the metadata is read anew. Only after that does a segment of the second expire.
func TestAMissingSegmentNeedsAReadingThatBeganAfterItWasMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 2)
		must(t, c.bucket.Delete(t.Context(), c.segments[0][1]))
		expiring := c.segments[1][0]
		running, stop := context.WithCancel(t.Context())
		defer stop()
		daemon := rlmm.New(c.log, rlmm.Options{BrokerID: 1})
		go daemon.Run(running)

		listing := "List " + expiring.ID.Partition.Topic + "-" + expiring.ID.Partition.TopicID.String() + "/0/"
		expire := func(ctx context.Context) error {
			update := rlmm.Update{Segment: expiring.ID.UUID, BrokerID: 1, State: segment.DeleteStarted}
			retention := func(context.Context, segment.Partition) (rlmm.Retention, error) { return rlmm.Retention{}, nil }
			_, recordErr := daemon.Delete(ctx, expiring.ID.Partition, retention, update)
			deleteErr := c.bucket.Delete(ctx, expiring)
			return errors.Join(recordErr, deleteErr, c.bucket.WriteDescriptor(ctx, expiring.ID.Partition, rsm.Descriptor{LogStart: 1}))
		}
		c.store.SetHook(func(ctx context.Context, call string, do func() error) error {
			if call != listing {
				return do()
			}
			time.Sleep(time.Second)
			if err := expire(ctx); err != nil {
				return err
			}
			return do()
		})
		if _, problems := c.verify(t, &Verifier{Metadata: c.metadata}); !slices.Equal(problems, []string{"missing topic0000 1"}) {
			t.Errorf("the problems are %v", problems)
		}
	})
}

func TestALargePartitionWaitsForThoseBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 2)
		const large = 4 * segmentsAhead
		for offset := int64(3); offset < large; offset++ {
			m := c.segments[1][0]
			m.StartOffset = offset
			c.store.Set(c.bucket.Name(m)+".rsm-manifest", []byte("damaged"))
		}
		var listedAgain atomic.Int32
		c.store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.HasPrefix(call, "List topic0001") {
				listedAgain.Add(1) // That happens once for each damaged segment.
			}
			if strings.HasPrefix(call, "Get topic0000") {
				time.Sleep(time.Hour)
			}
			return do()
		})
		time.AfterFunc(time.Minute, func() {
			if got := listedAgain.Load(); got < segmentsAhead || got > 2*segmentsAhead {
				t.Errorf("%d segments are checked ahead", got)
			}
		})
		if _, problems := c.verify(t, &Verifier{}); len(problems) != large-3 {
			t.Errorf("got %d problems", len(problems))
		}
	})
}

func TestGroupsBoundTheCopiesOfTheMetadata(t *testing.T) {
	var partitions []catalog.Partition
	summaries := map[segment.Partition]rlmm.Summary{}
	for i, segments := range []int{2 * groupSegments, 1, groupSegments - 1, 1, 0, 5, groupSegments} {
		partitions = append(partitions, catalog.Partition{Partition: fake.TopicPartition(i)})
		summaries[fake.TopicPartition(i)] = rlmm.Summary{Segments: segments}
	}
	var sizes []int
	for group := range groups(partitions, summaries) {
		sizes = append(sizes, len(group))
	}
	if !slices.Equal(sizes, []int{1, 2, 3, 1}) {
		t.Errorf("the groups have %v partitions", sizes)
	}
}
