package rsm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func successorOf(m segment.Metadata) segment.Metadata {
	m.ID.UUID = m.ID.UUID.Successor(0)
	return m
}

func standingIn(t *testing.T, bucket *rsm.Bucket) (standing []rsm.Listed) {
	for listed, err := range bucket.Walk(t.Context(), fake.Partition, 0) {
		must(t, err)
		if listed.Stands() {
			standing = append(standing, listed)
		}
	}
	return standing
}

func TestWhichOfAFamilyStands(t *testing.T) {
	// A member is its generation, a letter that orders the rivals, and its objects: log, indexes, manifest and "stands".
	for members, want := range map[string]string{
		"0a:lim":                 "0a",
		"0a:lim 1a:lim":          "0a",
		"0a:lim 1a:lims":         "1a",
		"0a:lim 1a:lim 1b:lims":  "1b",
		"0a:lim 1a:lims 2a:lim":  "1a",
		"0a:lim 1a:lim 2a:lims":  "2a",
		"1b:lims 2a:lims":        "2a",
		"255b:lims 256a:lims":    "256a",
		"0a:m 1a:lim":            "0a",
		"0a:li 1a:lim":           "1a",
		"1a:lim 1b:lim":          "1a",
		"1a:m 1b:lim":            "1b",
		"1a:li 1b:lim 2a:lim":    "1b",
		"0a:lim 1a:lis":          "", // The old one may have records that were erased.
		"0a:lim 1a:s":            "",
		"0a:lim 1a:lis 2a:lims":  "2a",
		"0a:lim 1a:lims 0z:lim ": "1a 0z", // The last is another broker's copy, and so of another family.
	} {
		store := fake.NewStore()
		bucket := newBucket(t, store, rsm.Options{})
		names := map[segment.UUID]string{}
		for member := range strings.FieldsSeq(members) {
			name, objects, _ := strings.Cut(member, ":")
			var generation int
			var rival rune
			_, err := fmt.Sscanf(name, "%d%c", &generation, &rival)
			must(t, err)
			m := segment.Metadata{ID: segment.ID{Partition: fake.Partition}, StartOffset: 7}
			if rival == 'z' {
				m.ID.UUID[0] = 4
			}
			for range generation {
				m = successorOf(m)
			}
			m.ID.UUID[12] = byte(rival)
			names[m.ID.UUID] = name
			for _, object := range objects {
				store.Set(bucket.Name(m)+map[rune]string{'l': ".log", 'i': ".indexes", 'm': ".rsm-manifest", 's': ".stands"}[object], []byte{})
			}
		}
		var got []string
		for _, listed := range standingIn(t, bucket) {
			got = append(got, names[listed.ID.UUID])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("of %s, %v stand; want %q", members, got, want)
		}
	}
}

func TestOneWholeSegmentStandsAfterACrashAtAnyCall(t *testing.T) {
	s := fake.SegmentOfBatches(t, 5, 6, 100)
	o := framedOptions()["encrypted"]
	errCrash := errors.New("crash")
	for _, lands := range []bool{false, true} {
		var generations []int
		for step, hasCrashed := int64(0), true; hasCrashed; step++ {
			synctest.Test(t, func(t *testing.T) {
				store := fake.NewStore()
				bucket := newBucket(t, store, o)
				must(t, s.Upload(t.Context(), bucket))
				var calls atomic.Int64
				mortal := newBucket(t, store.Through(func(_ context.Context, call string, do func() error) error {
					if strings.HasPrefix(call, "Get") || strings.HasPrefix(call, "List") {
						return do()
					}
					number := calls.Add(1) - 1
					if number < step {
						return do()
					}
					if number == step && lands {
						_ = do()
					}
					return errCrash
				}), o)
				err := replaceTwice(t.Context(), mortal, s)
				hasCrashed = errors.Is(err, errCrash)
				standing := standingIn(t, bucket)
				if len(standing) != 1 || (err != nil && !hasCrashed) {
					t.Fatalf("after a crash at write %d, lands=%t, %+v stand: %v", step, lands, standing, err)
				}
				m := s.Metadata
				m.ID = standing[0].ID
				opened, err := bucket.Open(t.Context(), m)
				must(t, err)
				if !slices.Equal(decodeAll(t, opened), s.Log) || (!hasCrashed && len(store.TopicObjects()) != 4) {
					t.Errorf("after write %d the log differs, or %d objects are left", step, len(store.TopicObjects()))
				}
				generations = append(generations, m.ID.UUID.Generation())
			})
		}
		if !slices.Equal(slices.Compact(slices.Clone(generations)), []int{0, 1, 2}) {
			t.Errorf("after each crash these generations stood: %v", generations)
		}
	}
}

// replaceTwice takes every step of a rewrite, and then of a rewrap.
func replaceTwice(ctx context.Context, bucket *rsm.Bucket, s fake.Segment) error {
	m := s.Metadata
	for generation := range 2 {
		old, err := bucket.Examine(ctx, m)
		if err != nil {
			return err
		}
		m = successorOf(m)
		if generation == 0 {
			_, err = bucket.Rewrite(ctx, old, m, rewriteOf(old, s.Log))
		} else {
			_, err = bucket.Rewrap(ctx, old, m)
		}
		if err == nil {
			err = bucket.ConfirmReplacement(ctx, m)
		}
		if err == nil {
			err = bucket.Delete(ctx, old.Metadata)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestAConfirmationThatTheStoreDropsFails(t *testing.T) {
	old := fake.SegmentOfBatches(t, 5, 6, 100)
	next := old
	next.Metadata = successorOf(old.Metadata)
	store, bucket := stored(t, old)
	must(t, next.Upload(t.Context(), bucket))
	store.SetHook(func(_ context.Context, call string, do func() error) error {
		if strings.HasPrefix(call, "Put") {
			return nil
		}
		return do()
	})
	if err := bucket.ConfirmReplacement(t.Context(), next.Metadata); err == nil {
		t.Error("the replacement counts as confirmed")
	}
}

func TestAReplacementThatLacksAnObjectIsNotConfirmed(t *testing.T) {
	old := fake.SegmentOfBatches(t, 5, 6, 100)
	next := old
	next.Metadata = successorOf(old.Metadata)
	for _, suffix := range segmentSuffixes {
		store, bucket := stored(t, old)
		must(t, next.Upload(t.Context(), bucket))
		store.Set(bucket.Name(next.Metadata)+suffix, nil)
		err := bucket.ConfirmReplacement(t.Context(), next.Metadata)
		if stands, _ := bucket.Stands(t.Context(), old.Metadata); !stands || !errors.Is(err, rsm.ErrNoObject) {
			t.Errorf("with no %s it gave %v, and the old one stands: %t", suffix, err, stands)
		}
		var whole []segment.UUID
		for id, err := range bucket.Whole(t.Context(), fake.Partition) {
			must(t, err)
			whole = append(whole, id)
		}
		if !slices.Equal(whole, []segment.UUID{old.ID.UUID}) {
			t.Errorf("with no %s, %v count as whole", suffix, whole)
		}
	}
}
