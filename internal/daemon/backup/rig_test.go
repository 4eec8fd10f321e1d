package backup

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/internal/tiering"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
)

const (
	interval   = 10 * time.Second
	segmentAge = time.Minute
	grace      = 4 * time.Minute
	// settle is long enough for a complete point to have all that was written before.
	settle = 3 * interval
	// pastGrace is long enough for all that no point needs to be deleted.
	pastGrace = grace + 5*segmentAge
)

var errInjected = errors.New("injected")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A faultyStore is the store as the daemons see it.
type faultyStore struct {
	*fake.Store

	mu     sync.Mutex
	misses func(key string) bool
}

// miss makes the listings leave out some keys and not say so. Nil ends that.
func (s *faultyStore) miss(misses func(key string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.misses = misses
}

func (s *faultyStore) isMissed(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.misses != nil && s.misses(key)
}

func (s *faultyStore) List(ctx context.Context, prefix, after string) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		for o, err := range s.Store.List(ctx, prefix, after) {
			if (err != nil || !s.isMissed(o.Key)) && !yield(o, err) {
				return
			}
		}
	}
}

// refuse fails the calls that begin with a verb, and have a part in their key.
func (s *faultyStore) refuse(verb, part string) {
	s.SetHook(func(_ context.Context, call string, do func() error) error {
		if strings.HasPrefix(call, verb) && strings.Contains(call, part) {
			return errInjected
		}
		return do()
	})
}

// A world is a cluster, its metadata topic and its bucket, in virtual time. Broker 1's daemon is the lead daemon.
type world struct {
	*testing.T
	cluster *cluster
	log     *fake.Log
	store   *faultyStore
	// bucket and reader are those of a restore, which no fault of the store reaches.
	bucket *rsm.Bucket
	reader *fetch.Reader
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cluster: newCluster(t), log: fake.NewLog(1), store: &faultyStore{Store: fake.NewStore()}}
		var err error
		w.bucket, err = rsm.New(w.store.Through(nil), rsm.Options{})
		must(t, err)
		cache, err := chunkcache.Open(chunkcache.Options{Limit: 2 * chunkcache.ChunkSize})
		must(t, err)
		defer cache.Close()
		w.reader = fetch.New(w.bucket, cache, fetch.Options{})
		defer w.reader.Close()
		test(w)
	})
}

// wait lets time pass, and returns while the daemons are at rest.
func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A daemon is the metadata manager and the backup of one broker.
type daemon struct {
	Options
	// stopBackup leaves the metadata manager running.
	stopBackup func()
}

// background runs something until the test ends, or until stop is called.
func (w *world) background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(w.Context())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	w.Cleanup(stop)
	synctest.Wait()
	return stop
}

func (w *world) start(broker int32) *daemon {
	bucket, err := rsm.New(w.store, rsm.Options{})
	must(w, err)
	quiet := func(string, error) {}
	manager := rlmm.New(w.log, rlmm.Options{BrokerID: broker, Bucket: bucket, DeleteGrace: grace, Report: quiet})
	w.background(func(ctx context.Context) { manager.Run(ctx) })
	d := &daemon{Options: Options{
		Broker:   tiering.Broker{ID: broker, Mode: tiering.Plugin, Admin: w.cluster, Backup: w.cluster},
		Metadata: manager.Client, Bucket: bucket, Interval: interval, SegmentAge: segmentAge, Grace: grace,
		PositionTopics: []string{"*offsets*"}, Report: quiet, Publish: func(journal.Health) {},
	}}
	w.startBackup(d)
	return d
}

func (w *world) startBackup(d *daemon) {
	d.stopBackup = w.background(func(ctx context.Context) { Run(ctx, d.Options) })
}

// sweep is one survey and one sweep by a daemon whose backup is stopped.
func (w *world) sweep(d *daemon) error {
	life := d.Metadata.Life()
	s := &service{Options: d.Options, life: life, backup: d.Bucket.Backup(life)}
	c := newCoverage(s.backup, journal.NewTables(s.backup))
	if err := c.addAll(w.Context()); err != nil {
		return err
	}
	return s.sweep(w.Context(), c)
}

func (w *world) backup() rsm.Backup { return w.bucket.Backup(w.log.ID()) }

// objects returns the present life's objects whose names begin with a prefix, by their keys.
func (w *world) objects(prefix string) map[string][]byte {
	objects := w.store.Objects()
	maps.DeleteFunc(objects, func(key string, _ []byte) bool { return !strings.HasPrefix(key, w.backup().Key(prefix)) })
	return objects
}

// goneOf returns the keys of those objects that the store no longer has.
func (w *world) goneOf(objects map[string][]byte) []string {
	now := w.store.Objects()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(objects)), func(key string) bool { return now[key] != nil })
}

// points returns the names of the restore points, the newest first.
func (w *world) points() (names []journal.PointName) {
	for name, err := range journal.ListPoints(w.Context(), w.backup()) {
		must(w, err)
		names = append(names, name)
	}
	return names
}

func (w *world) newestPoint() *journal.Point {
	w.Helper()
	point, err := journal.ReadNewest(w.Context(), w.backup())
	must(w, err)
	if point == nil {
		w.Fatal("the backup has no restore point")
	}
	return point
}

// listed returns a topic as a point has it, or nil.
func listed(point *journal.Point, t *topic) *journal.Topic {
	i := slices.IndexFunc(point.Topics, func(listed journal.Topic) bool { return listed.ID == t.id.TopicID })
	if i < 0 {
		return nil
	}
	return &point.Topics[i]
}

// newest stands for a restore with no --until.
var newest time.Time

// restore returns what a consumer has after a restore from the newest complete point that is not after until.
func (w *world) restore(t *topic, until time.Time) table {
	w.Helper()
	tiered, err := catalog.Topics(w.Context(), w.bucket, "")
	must(w, err)
	source, isComplete, err := recovery.OpenComplete(w.Context(), w.bucket, w.reader, w.log.ID(), until, tiered)
	must(w, err)
	if !isComplete {
		w.Fatal("the backup has no complete restore point")
	}
	restored, err := source.AtCut(w.Context())
	must(w, err)
	log := restored.Logs[journal.KeyOf(t.id)]
	if log == nil {
		w.Fatalf("%s is not in the restore point", t.id)
	}
	if log.Gaps != nil {
		w.Fatalf("the backup lacks the offsets %v of %s", log.Gaps, t.id)
	}
	return w.read(source, log)
}

// undelete returns what a consumer has after a restore of one topic that the newest point has as deleted.
func (w *world) undelete(t *topic) table {
	w.Helper()
	point := w.newestPoint()
	remembered := listed(point, t)
	if remembered == nil || !remembered.IsDeleted() {
		w.Fatalf("the newest point does not have %s as deleted: %+v", t.id, remembered)
	}
	source, err := recovery.Open(w.Context(), w.bucket, w.reader, w.log.ID(), point, nil)
	must(w, err)
	log, err := source.Furthest(w.Context(), remembered, 0, recovery.Scope{})
	must(w, err)
	return w.read(source, log)
}

func (w *world) read(source *recovery.Source, log *recovery.Log) table {
	w.Helper()
	all := table{}
	must(w, source.Reader.Read(w.Context(), log.Spans, func(b journal.Batch) error {
		records, err := batch.Records(b.Data)
		for _, r := range records {
			all.apply(string(r.Key), string(r.Value))
		}
		return err
	}))
	return all
}

func (w *world) expect(got, want table) {
	w.Helper()
	if !maps.Equal(got, want) {
		w.Fatalf("a restore gives %v, want %v", got, want)
	}
}

// stored returns the stretches that the journal and the backup segments have of a topic.
func (w *world) stored(t *topic) []journal.Stretch {
	c := newCoverage(w.backup(), journal.NewTables(w.backup()))
	must(w, c.addAll(w.Context()))
	return c.stretches(journal.KeyOf(t.id))
}

func (w *world) deleteTopic(t *topic) {
	w.cluster.change(func() { delete(w.cluster.topics, t.id.Topic) })
	w.log.SetGone(t.id.TopicID, true)
}
