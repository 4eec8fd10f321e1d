package gc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/admin"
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

// A world has the topics of [fake.FillTopics] in its bucket. At first, neither the cluster nor its metadata has them.
type world struct {
	store    *fake.Store
	log      *fake.Log
	bucket   *rsm.Bucket
	metadata *rlmm.Client
	cluster  admin.Cluster
	segments [][]segment.Metadata
}

func newWorld(t *testing.T, topics int) *world {
	w := &world{store: fake.NewStore(), log: fake.NewLog(8), cluster: admin.Cluster{ID: "cluster", Topics: map[string]admin.Topic{}}}
	var err error
	w.bucket, err = rsm.New(w.store, rsm.Options{})
	must(t, err)
	w.segments = fake.FillTopics(t, w.bucket, topics)
	w.metadata = rlmm.NewClient(w.log, rlmm.Options{Bucket: w.bucket})
	must(t, w.metadata.Load(t.Context()))
	return w
}

// serve gives a topic to the cluster and its metadata.
func (w *world) serve(t *testing.T, topic int) {
	p := fake.TopicPartition(topic)
	w.cluster.Topics[p.Topic] = admin.Topic{ID: p.TopicID}
	must(t, w.metadata.Adopt(t.Context(), p, rlmm.Adoption{Segments: w.segments[topic]}))
}

// markDeleted makes a topic's descriptor say that this life has deleted it.
func (w *world) markDeleted(t *testing.T, topic int) {
	must(t, w.bucket.MarkTopicDeleted(t.Context(), fake.TopicPartition(topic), w.metadata.Life(), time.Now()))
}

// addObjects stores an object with the suffix for each of count further segments of a topic.
func (w *world) addObjects(topic, count int, suffix string) {
	for i := range count {
		m := segment.Metadata{ID: segment.ID{Partition: fake.TopicPartition(topic), UUID: segment.UUID{9, byte(i >> 8), byte(i)}}}
		m.StartOffset = int64(3 + i)
		w.store.Set(w.bucket.Name(m)+suffix, []byte("x"))
	}
}

func (w *world) addIndex(topic int) {
	p := fake.TopicPartition(topic)
	w.store.Set(fmt.Sprintf("tierd-index/v1/%s-%s/0/%020d.json.zst", p.Topic, p.TopicID, 0), []byte("x"))
}

func (w *world) collector(apply bool) *Collector {
	return &Collector{Bucket: w.bucket, Metadata: w.metadata, Cluster: w.cluster, Apply: apply}
}

// objectsOf counts those of a topic's segments, its descriptor and its index.
func (w *world) objectsOf(topic int) (count int) {
	name := fake.TopicPartition(topic).Topic
	for key := range w.store.Objects() {
		if strings.Contains(key, name) {
			count++
		}
	}
	return count
}

// Every other topic is deleted, and the rest each have a failed copy.
func TestManyTopicsAreCollectedSideBySide(t *testing.T) {
	for count, inSeries := range map[int]int{20: 35, 200: 55} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, count)
			for topic := range count {
				w.addIndex(topic)
				if topic%2 == 0 {
					w.markDeleted(t, topic)
				} else {
					w.serve(t, topic)
					w.addObjects(topic, 1, ".log")
				}
			}
			if pages, err := w.bucket.AllIndexPages(t.Context()); len(pages) != count {
				t.Fatalf("%d topics have an index: %v", len(pages), err)
			}
			w.addIndex(count) // The segments of this topic were removed by a version that knows no index.
			must(t, w.bucket.WriteChanges(t.Context(), segment.UUID{1}, nil))
			before := w.store.Objects()
			for _, apply := range []bool{false, true} {
				delay := fake.NewDelay()
				w.store.SetHook(delay.Hook)
				w.log.SetHook(delay.Hook)
				tallies, err := w.collector(apply).Collect(t.Context())
				delay.Check(t, fmt.Sprintf("gc of %d, apply: %v", count, apply), inSeries, 2*rsm.ParallelListings)
				if err != nil || len(tallies) != count {
					t.Fatal(tallies, err)
				}
				for topic, tally := range tallies {
					want := []verdict{deletedTopic, failedCopy}[topic%2]
					if tally.Topic != fake.TopicPartition(topic).Topic || tally.Reason != want.reason {
						t.Errorf("line %d is %+v", topic, tally)
					}
				}
				if !apply && !maps.EqualFunc(before, w.store.Objects(), bytes.Equal) {
					t.Error("the bucket has changed without Apply")
				}
			}
			if lists, err := w.bucket.ChangeLists(t.Context()); len(lists) != 1 {
				t.Errorf("a daemon's change list is gone: %v", err)
			}
			for topic := range count + 1 {
				if got, want := w.objectsOf(topic), topic%2*11; got != want {
					t.Errorf("topic %d has %d objects, want %d", topic, got, want)
				}
			}
		})
	}
}

// One partition takes several rounds, and shares its first and its last with others.
func TestEachRoundReadsTheMetadataAnewAndRemovesManifestsFirst(t *testing.T) {
	w := newWorld(t, 3)
	for topic := range 3 {
		w.markDeleted(t, topic)
	}
	w.addObjects(1, 2*roundSize, ".rsm-manifest")
	var mu sync.Mutex
	var steps []string
	note := func(_ context.Context, call string, do func() error) error {
		mu.Lock()
		switch {
		case call == "Describe":
			steps = append(steps, "metadata")
		case call == "List tierd-lives/v1/":
			steps = append(steps, "lives")
		case strings.HasPrefix(call, "Delete "):
			steps = append(steps, fmt.Sprint(strings.Count(call, " "), path.Ext(call)))
		}
		mu.Unlock()
		return do()
	}
	w.store.SetHook(note)
	w.log.SetHook(note)
	_, err := w.collector(true).Collect(t.Context())
	must(t, err)
	want := "metadata lives 3.rsm-manifest 6.indexes 1.json " +
		strings.Repeat("metadata lives 1000.rsm-manifest 2000.indexes ", 2) +
		"metadata lives 6.rsm-manifest 12.indexes 2.json"
	if got := strings.Join(steps, " "); got != want {
		t.Errorf("the steps are\n%s, want\n%s", got, want)
	}
}

// A topic looks deleted when it is listed. While its batch waits for a later partition's listing, a restore begins to copy from it.
func TestARoundRestsOnAReadingAfterItsLastListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 2)
		w.markDeleted(t, 0)
		w.markDeleted(t, 1)
		w.store.SetHook(func(ctx context.Context, call string, do func() error) error {
			if strings.HasPrefix(call, "List topic0001") && strings.HasSuffix(call, "/0/") {
				time.Sleep(time.Minute)
				if err := w.metadata.KeepSource(ctx, "restored", fake.TopicPartition(0).TopicID); err != nil {
					return err
				}
			}
			return do()
		})
		tallies, err := w.collector(true).Collect(t.Context())
		if err != nil || w.objectsOf(0) != 10 || w.objectsOf(1) != 0 {
			t.Errorf("%d and %d objects are left: %+v, %v", w.objectsOf(0), w.objectsOf(1), tallies, err)
		}
	})
}

func TestAPartitionThatCannotBeListedEndsTheWorkInItsPlace(t *testing.T) {
	w := newWorld(t, 3)
	for topic := range 3 {
		w.markDeleted(t, topic)
	}
	w.store.SetHook(func(_ context.Context, call string, do func() error) error {
		if strings.HasPrefix(call, "List topic0001") && strings.HasSuffix(call, "/0/") {
			return rsm.ErrDenied
		}
		return do()
	})
	tallies, err := w.collector(true).Collect(t.Context())
	if !errors.Is(err, rsm.ErrDenied) || len(tallies) != 1 || w.objectsOf(0) != 0 || w.objectsOf(1) != 10 || w.objectsOf(2) != 10 {
		t.Errorf("got %+v, %v", tallies, err)
	}
}

// A cluster with no heartbeat is said to be gone, and uploads again just after its last upload was looked for.
func TestANamedTopicStaysIfItIsWrittenToMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 2)
		time.Sleep(48 * time.Hour)
		var once sync.Once
		w.store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.HasPrefix(call, "List topic0000") && strings.HasSuffix(call, "/0/") {
				defer once.Do(func() { w.addObjects(0, 1, ".log") })
			}
			return do()
		})
		gc := w.collector(true)
		gc.NamedTopics = []segment.UUID{fake.TopicPartition(0).TopicID, fake.TopicPartition(1).TopicID}
		gc.NoLife = true
		gc.OlderThan = 24 * time.Hour
		tallies, err := gc.Collect(t.Context())
		if err != nil || w.objectsOf(0) != 11 || w.objectsOf(1) != 0 {
			t.Errorf("%d and %d objects are left: %+v, %v", w.objectsOf(0), w.objectsOf(1), tallies, err)
		}
	})
}

// The second topic's writer uploads to its last partition while the first topic is being removed.
// Its first partition fills rounds of its own.
func TestANamedTopicsLastUploadIsLookedForJustBeforeItIsCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 2)
		last := fake.TopicPartition(1)
		last.Index = 1
		fake.FillPartitions(t, w.bucket, []segment.Partition{last})
		w.addObjects(1, 2*roundSize, ".log")
		before := w.objectsOf(1)
		time.Sleep(48 * time.Hour)
		upload := sync.OnceFunc(func() {
			m := segment.Metadata{ID: segment.ID{Partition: last, UUID: segment.UUID{8}}, StartOffset: 3}
			w.store.Set(w.bucket.Name(m)+".log", []byte("x"))
		})
		w.store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.HasPrefix(call, "Delete topic0000") {
				upload()
			}
			return do()
		})
		gc := w.collector(true)
		gc.NamedTopics = []segment.UUID{fake.TopicPartition(0).TopicID, last.TopicID}
		gc.NoLife = true
		gc.OlderThan = 24 * time.Hour
		tallies, err := gc.Collect(t.Context())
		if err != nil || w.objectsOf(0) != 0 || w.objectsOf(1) != before+1 {
			t.Errorf("%d and %d objects are left, want 0 and %d: %+v, %v", w.objectsOf(0), w.objectsOf(1), before+1, tallies, err)
		}
	})
}
