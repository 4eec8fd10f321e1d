package journal_test

import (
	"bytes"
	"errors"
	"flag"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/clusterstate"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

var update = flag.Bool("update", false, "write the golden files of a new format")

const (
	goldenFolder = "testdata/v1"
	goldenNames  = "testdata/v1-names.txt"
	// goldenTimeMs is when the golden objects were written.
	goldenTimeMs = 1798209772039
)

var (
	goldenOrders   = slices.Concat(inTransaction(10, 9), abort(11, 9), plain(12, 2))
	goldenPayments = plain(0, 1)
	goldenPass     = slices.Concat(plain(2, 1), plain(5, 1))

	goldenPointName = journal.PointName{
		PointID:  journal.PointID{Serial: 1798209772040, TimeMs: 1798209772039},
		Complete: journal.PointID{Serial: 1798209762001, TimeMs: 1798209762000},
	}
	goldenRestores = journal.Restores{
		Topics:   []journal.RestoredTopic{{Life: segment.UUID{6}, Point: goldenPointName.Complete, Source: payments.TopicID, Target: orders.TopicID}},
		Finished: []journal.FinishedRestore{{Life: segment.UUID{6}, NewestSerial: 1798209762001, TimeMs: 1798209772039}},
		Access:   []segment.UUID{{6}},
	}
)

// goldenPoint sets every field of version 1.
func goldenPoint() journal.Point {
	return journal.Point{
		Version: 1, Name: goldenPointName, ClusterID: "cluster", IntervalMs: 10_000, SegmentMs: 3_600_000,
		Topics: []journal.Topic{{
			Name: "orders", ID: orders.TopicID, Replicas: 3, Settings: map[string]string{"retention.ms": "-1"}, Tiered: true,
			Partitions: []journal.Partition{{Start: 1, Local: 10, Stable: 11, End: 12, Cut: 13, Reach: 14, LeaderEpoch: 3, LastEpoch: 2}},
			Positions: []clusterstate.Position{
				{Group: clusterstate.Group{Name: "billing"}, Offset: 9, Metadata: "note"},
				{Group: clusterstate.Group{Name: "workers", Share: true}, Index: 3, Offset: 8},
			},
		}, {
			Name: "payments", ID: payments.TopicID, Replicas: 1, Settings: map[string]string{"cleanup.policy": "compact"}, Compacted: true,
			Deleted:    time.Unix(1798209700, 0).UTC(),
			Partitions: []journal.Partition{{LastEpoch: -1, Unknown: true}},
		}},
		Access: clusterstate.Access{
			ACLs: []clusterstate.ACL{{ResourceType: 2, ResourceName: "orders", PatternType: 4, Principal: "User:ann", Host: "*", Operation: 5, Permission: 3}},
			Quotas: []clusterstate.Quota{{
				Entity: map[string]*string{"user": new("ann"), "client-id": nil},
				Limits: map[string]float64{"request_percentage": 12.5},
			}},
			ScramUsers: []string{"ann"},
		},
		Warnings: []string{"a warning"},
		Lacking:  []journal.Lack{{Topic: "orders", Key: orders, Range: offsets(13, 14)}},
	}
}

// writeEveryKind returns a store with one object of each kind.
func writeEveryKind(t *testing.T) *fake.Store {
	store := fake.NewStore()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.UnixMilli(goldenTimeMs)))
		b := newBackup(t, store)
		var draft journal.Draft
		for _, p := range split(t, journal.Cursor{Offset: 10}, goldenOrders) {
			draft.Add(orders, p)
		}
		draft.Add(payments, split(t, logStart, goldenPayments)[0])
		upload(t, b, &draft)
		putSegments(t, b, payments, 77, split(t, logStart, goldenPass))
		must(t, journal.WritePoint(t.Context(), b, goldenPoint()))
		must(t, goldenRestores.Topics[0].Record(t.Context(), b))
		must(t, goldenRestores.Finished[0].Record(t.Context(), b))
		must(t, journal.RecordAccess(t.Context(), b, goldenRestores.Access[0]))
	})
	return store
}

func keysOf(store *fake.Store) []string { return slices.Sorted(maps.Keys(store.Objects())) }

// saveGolden keeps an empty object only as its name.
func saveGolden(t *testing.T, store *fake.Store) {
	for key, data := range store.Objects() {
		if len(data) > 0 {
			path := filepath.Join(goldenFolder, key)
			must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			must(t, os.WriteFile(path, data, 0o644))
		}
	}
	must(t, os.WriteFile(goldenNames, []byte(strings.Join(keysOf(store), "\n")+"\n"), 0o644))
}

// loadGolden returns a store with an object for each golden name.
func loadGolden(t *testing.T) *fake.Store {
	if _, err := os.Stat(goldenFolder); *update && err != nil {
		saveGolden(t, writeEveryKind(t))
	}
	names, err := os.ReadFile(goldenNames)
	must(t, err)
	store := fake.NewStore()
	for key := range strings.FieldsSeq(string(names)) {
		data, err := os.ReadFile(filepath.Join(goldenFolder, key))
		if errors.Is(err, fs.ErrNotExist) {
			store.Set(key, []byte{})
			continue
		}
		must(t, err)
		store.Set(key, data)
	}
	return store
}

func checkStretches(t *testing.T, b rsm.Backup, got, want []journal.Stretch, batches []byte) {
	t.Helper()
	if !slices.Equal(described(got), want) {
		t.Fatalf("got %+v, want %+v", described(got), want)
	}
	if data, err := readBatches(t, b, spansOf(got)); err != nil || !bytes.Equal(data, batches) {
		t.Errorf("read %q: %v", data, err)
	}
	if written := got[0].Object().Written; written.UnixMilli() != goldenTimeMs {
		t.Errorf("it was written at %v", written)
	}
}

func TestReadsTheGoldenJournalObject(t *testing.T) {
	b := newBackup(t, loadGolden(t))
	all := readJournal(t, b)
	if len(all) != 1 || len(all[0].Stretches) != 2 {
		t.Fatalf("got %+v", all)
	}
	checkStretches(t, b, all[0].Stretches[orders], []journal.Stretch{
		{Range: offsets(10, 11), Flags: journal.Transactional | journal.Aborts, Size: 155, MinTimestamp: 1010, MaxTimestamp: 1011},
		{Range: offsets(12, 12), Epoch: 2, Size: 77, MinTimestamp: 1012, MaxTimestamp: 1012},
	}, goldenOrders)
	checkStretches(t, b, all[0].Stretches[payments], []journal.Stretch{
		{Range: offsets(0, 0), Epoch: 1, Previous: -1, Size: 76, MinTimestamp: 1000, MaxTimestamp: 1000},
	}, goldenPayments)
}

func TestReadsTheGoldenBackupSegment(t *testing.T) {
	b := newBackup(t, loadGolden(t))
	segments, err := journal.ListSegments(t.Context(), b, payments)
	must(t, err)
	checkStretches(t, b, segments, []journal.Stretch{
		{Range: offsets(0, 5), Epoch: 1, Previous: -1, Pass: 77, Flags: journal.Thinned | journal.EndsPass, Size: 152, MinTimestamp: 1002, MaxTimestamp: 1005},
	}, goldenPass)
}

func TestReadsTheGoldenRestorePoint(t *testing.T) {
	got, err := journal.FindPoint(t.Context(), newBackup(t, loadGolden(t)), goldenPointName.PointID)
	must(t, err)
	got.Name = journal.PointName{PointID: got.Name.PointID, Complete: got.Name.Complete} // This drops the object's size.
	if !reflect.DeepEqual(*got, goldenPoint()) {
		t.Errorf("read %+v", *got)
	}
}

func TestReadsTheGoldenNamesOfRestores(t *testing.T) {
	got, err := journal.ReadRestores(t.Context(), newBackup(t, loadGolden(t)))
	if err != nil || !reflect.DeepEqual(got, goldenRestores) {
		t.Errorf("read %+v: %v", got, err)
	}
}

// A cluster may run two releases, so what is written now must be what version 1 was, but for the random tokens.
func TestWritesTheGoldenNamesAndDocuments(t *testing.T) {
	token := regexp.MustCompile(`\.[A-Z2-7]{10}$`)
	documents := func(store *fake.Store) map[string]string {
		byName := map[string]string{}
		b := newBackup(t, store)
		for o, err := range b.List(t.Context(), "", "") {
			must(t, err)
			var document []byte
			if o.Size > 0 {
				_, document, err = b.Open(t.Context(), o)
				must(t, err)
			}
			byName[token.ReplaceAllString(o.Key, ".<token>")] = string(document)
		}
		return byName
	}
	got := documents(writeEveryKind(t))
	want := documents(loadGolden(t))
	if !maps.Equal(got, want) {
		t.Errorf("wrote %v,\nwant %v", got, want)
	}
}

func TestDocumentsThatCannotBeReadAreRefused(t *testing.T) {
	for _, c := range []struct {
		document, want string
		kind           error
	}{
		{`{"version":2}`, "version 2; upgrade tierd", errors.ErrUnsupported},
		{`{"stretches":7,"topics":7,"version":2}`, "version 2; upgrade tierd", errors.ErrUnsupported},
		{`{"version":1,"stretches":7,"topics":7}`, "cannot unmarshal", segment.ErrCorrupt},
	} {
		store := loadGolden(t)
		b := newBackup(t, store)
		for _, key := range keysOf(store) {
			must(t, b.PutDocument(t.Context(), strings.TrimPrefix(key, lifeFolder), []byte(c.document)))
		}
		segments, err := journal.ListSegments(t.Context(), b, payments)
		must(t, err)
		errs := map[string]error{"journal/": readJournal(t, b)[0].Damage}
		_, errs["segments/"] = readBatches(t, b, spansOf(segments))
		_, errs["points/"] = journal.ReadNewest(t.Context(), b)
		for folder, err := range errs {
			if !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), lifeFolder+folder) {
				t.Errorf("%s in %s: %v", c.document, folder, err)
			}
		}
	}
}

func TestABackupSegmentUnderAnotherNameIsRefused(t *testing.T) {
	for old, changed := range map[string]string{"/0.5.": "/0.6.", "/0/": "/1/"} {
		store := fake.NewStore()
		for key, data := range loadGolden(t).Objects() {
			store.Set(strings.Replace(key, old, changed, 1), data)
		}
		b := newBackup(t, store)
		_, err := readBatches(t, b, spansOf(allSegments(t, b)))
		if !errors.Is(err, segment.ErrCorrupt) || !strings.Contains(err.Error(), "other records than its name says") {
			t.Errorf("with %s for %s: %v", changed, old, err)
		}
	}
}
