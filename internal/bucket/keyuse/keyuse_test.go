package keyuse_test

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/keyuse"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

type ring = map[string]*rsa.PrivateKey

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wholeRing() ring { return ring{"old": fake.KeyPair(0), "new": fake.KeyPair(1)} }

func open(t *testing.T, store *fake.Store, current string, pairs ring) *rsm.Bucket {
	bucket, err := rsm.New(store, rsm.Options{KeyPair: current, KeyPairs: pairs})
	must(t, err)
	return bucket
}

// filled returns a store in which these count: two segments under "old", one under "new", a plain one, and a backup object under each pair.
func filled(t *testing.T) *fake.Store {
	store, ctx := fake.NewStore(), t.Context()
	upload := func(offset int64, pair string) fake.Segment {
		s := fake.SegmentOfBatches(t, offset, offset, 100)
		time.Sleep(time.Hour)
		must(t, s.Upload(ctx, open(t, store, pair, wholeRing())))
		return s
	}
	bucket := open(t, store, "new", wholeRing())
	rewrap := func(s fake.Segment) segment.Metadata {
		old, err := bucket.Examine(ctx, s.Metadata)
		must(t, err)
		s.ID.UUID = s.ID.UUID.Successor(0)
		_, err = bucket.Rewrap(ctx, old, s.Metadata)
		must(t, err)
		return s.Metadata
	}
	upload(0, "old")
	rewrap(upload(1, "old"))
	must(t, bucket.ConfirmReplacement(ctx, rewrap(upload(2, "old"))))
	upload(3, "")
	store.Set(bucket.Name(upload(4, "old").Metadata)+".rsm-manifest", []byte("damaged"))
	store.Set(bucket.Name(upload(5, "old").Metadata)+".rsm-manifest", nil)
	fake.StoreFillers(t, bucket, fake.Partition, 6, 6)
	for _, pair := range []string{"old", "new"} {
		backup := open(t, store, pair, wholeRing()).Backup(segment.UUID{7})
		must(t, errors.Join(backup.PutDocument(ctx, pair, []byte("{}")), backup.PutEmpty(ctx, "empty")))
	}
	return store
}

func count(t *testing.T, bucket *rsm.Bucket, onlyOldest bool) ([]keyuse.Use, error) {
	var census keyuse.Census
	topics, err := catalog.Topics(t.Context(), bucket, "")
	if err == nil {
		err = errors.Join(census.AddTopics(t.Context(), bucket, topics, onlyOldest), census.AddBackups(t.Context(), bucket))
	}
	return census.Uses(), err
}

func TestACensusCountsWhatIsStoredAndSaysWhatTheRingLacks(t *testing.T) {
	const lacking, wrong = "add that pair", "put that one back"
	for name, c := range map[string]struct {
		pairs      ring
		onlyOldest bool
		want       []string
		refusal    string
	}{
		"the whole ring":     {pairs: wholeRing(), want: []string{" orders 1", "new orders 2", "new  1", "old orders 3", "old  1"}},
		"a dropped pair":     {pairs: ring{"new": fake.KeyPair(1)}, want: []string{" orders 1", "new orders 2", "new  1", "old orders 3", "old  1"}, refusal: lacking},
		"only the oldest":    {pairs: ring{"new": fake.KeyPair(1)}, onlyOldest: true, want: []string{"new  1", "old orders 1", "old  1"}, refusal: lacking},
		"an id used for two": {pairs: ring{"old": fake.KeyPair(1), "new": fake.KeyPair(1)}, onlyOldest: true, want: []string{"new  1", "old orders 1", "old  1"}, refusal: wrong},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, store := time.Now(), filled(t)
			recorder := store.Record()
			uses, err := count(t, open(t, store, "", c.pairs), c.onlyOldest)
			must(t, err)
			var got []string
			for _, use := range uses {
				got = append(got, fmt.Sprint(use.KeyPair, " ", use.Topic, " ", use.Count))
				isRefused := use.KeyPair == "old" && c.refusal != ""
				if (use.Refusal != "") != isRefused || (isRefused && !strings.Contains(use.Refusal, c.refusal)) || use.Bytes == 0 {
					t.Errorf("%s: %+v", name, use)
				}
				if use.KeyPair == "old" && use.Topic != "" && use.Newest.Sub(began) != time.Duration(use.Count)*time.Hour {
					t.Errorf("%s: the newest is of %v", name, use.Newest)
				}
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("%s: it counts %q, want %q", name, got, c.want)
			}
			for _, call := range recorder.Take() {
				if strings.Contains(call, ".log") || strings.Contains(call, ".indexes") || strings.HasPrefix(call, "Put") {
					t.Errorf("%s: it called %s", name, call)
				}
			}
		})
	}
}

// An operator drops a pair that the census does not name.
func TestACensusThatMissesAnObjectFails(t *testing.T) {
	errDown := errors.New("the store is down")
	for _, failing := range []string{"Get orders", "List orders", "Get tierd-backup", "List tierd-backup"} {
		for _, onlyOldest := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				store := filled(t)
				store.SetHook(func(_ context.Context, call string, do func() error) error {
					if strings.HasPrefix(call, failing) {
						return errDown
					}
					return do()
				})
				if _, err := count(t, open(t, store, "", wholeRing()), onlyOldest); !errors.Is(err, errDown) {
					t.Errorf("with %s failing, it gave %v", failing, err)
				}
			})
		}
	}
}
