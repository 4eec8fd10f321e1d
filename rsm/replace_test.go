package rsm_test

import (
	"bytes"
	"crypto/rsa"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func examine(t *testing.T, bucket *rsm.Bucket, m segment.Metadata) *rsm.Remains {
	t.Helper()
	r, err := bucket.Examine(t.Context(), m)
	must(t, err)
	return r
}

func rewriteOf(old *rsm.Remains, log []byte, lost ...segment.Range) rsm.Rewrite {
	indexes, _ := old.Indexes()
	return rsm.Rewrite{Log: bytes.NewReader(log), Indexes: indexes, Lost: lost}
}

func TestARewriteKeepsTheCodecTheDateAndEarlierLosses(t *testing.T) {
	s := fake.SegmentOfBatches(t, 0, 9, 100)
	for codec, o := range framedOptions() {
		store := fake.NewStore()
		must(t, s.Upload(t.Context(), newBucket(t, store, o)))
		compressed := o.Compression == rsm.CompressAll
		o.Compression = map[bool]rsm.Compression{true: rsm.CompressNone, false: rsm.CompressAll}[compressed]
		bucket := newBucket(t, store, o)
		r := examine(t, bucket, s.Metadata)
		for _, lost := range []segment.Range{{First: 7, Last: 7}, {First: 1, Last: 2}, {First: 3, Last: 4}} {
			m := successorOf(r.Metadata)
			m.EventTime++
			_, err := bucket.Rewrite(t.Context(), r, m, rewriteOf(r, s.Log, lost))
			must(t, err)
			r = examine(t, bucket, m)
		}
		got := r.Manifest
		if _, checked := readRemains(t, r, s.Log); r.Damage != nil || checked != len(s.Log) || got.Compressed != compressed || got.KeyPair != o.KeyPair ||
			got.EventTime != s.EventTime || !slices.Equal(got.Lost, []segment.Range{{First: 1, Last: 4}, {First: 7, Last: 7}}) {
			t.Errorf("%s: %d bytes are sound, and the manifest is %+v: %v", codec, checked, got, r.Damage)
		}
	}
}

func TestARewriteThatWouldDoHarmWritesNoManifest(t *testing.T) {
	s := fake.SegmentOfBatches(t, 0, 9, 100)
	flipped := bytes.Clone(s.Log)
	flipped[570] ^= 1
	for name, c := range map[string]struct {
		keyPair string
		log     []byte
	}{
		"it would be stored plain": {"", s.Log},
		"a batch is damaged":       {"test", flipped},
		"the log is too short":     {"test", s.Log[:900]},
		"the offsets go back":      {"test", slices.Concat(s.Log[500:], s.Log[:500])},
	} {
		store, o := fake.NewStore(), framedOptions()["encrypted"]
		must(t, s.Upload(t.Context(), newBucket(t, store, o)))
		o.KeyPair = c.keyPair
		bucket := newBucket(t, store, o)
		old, m := examine(t, bucket, s.Metadata), successorOf(s.Metadata)
		_, err := bucket.Rewrite(t.Context(), old, m, rewriteOf(old, c.log))
		if _, hasManifest, _ := bucket.Has(t.Context(), m); err == nil || hasManifest {
			t.Errorf("%s: it gave %v, with a manifest: %t", name, err, hasManifest)
		}
	}
}

func TestRewrapDownloadsNoLog(t *testing.T) {
	s := fake.NewSegment(t, 0, 6)
	ring := map[string]*rsa.PrivateKey{"old": fake.KeyPair(0), "new": fake.KeyPair(1)}
	for _, compression := range []rsm.Compression{rsm.CompressNone, rsm.CompressAll} {
		for _, isOurs := range []bool{true, false} {
			store := fake.NewStore()
			must(t, s.Upload(t.Context(), newBucket(t, store, rsm.Options{Compression: compression, KeyPair: "old", KeyPairs: ring})))
			if key := keyOf(store, ".rsm-manifest"); !isOurs {
				theirs, _, _ := bytes.Cut(store.Objects()[key], []byte(`,"tierd":`))
				store.Set(key, slices.Concat(theirs, []byte("}}")))
			}
			bucket, m := newBucket(t, store, rsm.Options{KeyPair: "new", KeyPairs: ring}), successorOf(s.Metadata)
			recorder := store.Record()
			old := examine(t, bucket, s.Metadata)
			_, err := bucket.Rewrap(t.Context(), old, m)
			must(t, err)
			for _, call := range recorder.Take() {
				if strings.Contains(call, ".log") && !strings.HasPrefix(call, "Copy ") {
					t.Errorf("it called %s", call)
				}
			}

			withoutOld := newBucket(t, store, rsm.Options{KeyPairs: map[string]*rsa.PrivateKey{"new": ring["new"]}})
			r := examine(t, withoutOld, m)
			oldIndexes, _ := old.Indexes()
			indexes, _ := r.Indexes()
			if log, _ := readRemains(t, r, s.Log); r.Damage != nil || !bytes.Equal(log, s.Log) || !reflect.DeepEqual(indexes, oldIndexes) {
				t.Errorf("compression %v, ours=%t: the log or the indexes differ: %v", compression, isOurs, r.Damage)
			}
			if _, err := withoutOld.Open(t.Context(), s.Metadata); !errors.Is(err, rsm.ErrNoKey) {
				t.Errorf("the old segment gives %v", err)
			}
		}
	}
}

func TestTheGoldenReplacement(t *testing.T) {
	store := load(t, "v1")
	bucket := newBucket(t, store, rsm.Options{ChunkSize: 4096})
	old := examine(t, bucket, sample(t))
	m := sampleOf(t, "plain", "KXzouFfuSVe81Oxi-UVyfA", "YZ-KmBevVERSAQABAQIDBA")
	lost := []segment.Range{{First: 101, Last: 201}}
	_, err := bucket.Rewrite(t.Context(), old, m, rewriteOf(old, store.Objects()[sampleStem+".log"], lost...))
	must(t, errors.Join(err, bucket.ConfirmReplacement(t.Context(), m), bucket.Delete(t.Context(), old.Metadata)))

	const stem = "plain-KXzouFfuSVe81Oxi-UVyfA/0/00000000000000000000-YZ-KmBevVERSAQABAQIDBA"
	objects := store.TopicObjects()
	keys := slices.Sorted(maps.Keys(objects))
	if !slices.Equal(keys, []string{stem + ".indexes", stem + ".log", stem + ".rsm-manifest", stem + ".stands"}) || len(objects[stem+".stands"]) > 0 {
		t.Errorf("wrote %v", keys)
	}
	if got := checkGoldenManifest(t, "v1-lost", store, m).Lost; !slices.Equal(got, lost) {
		t.Errorf("read %v", got)
	}
}
