package rsm_test

import (
	"bytes"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

var segmentSuffixes = []string{".log", ".indexes", ".rsm-manifest"}

// readRemains returns the log as it is left, and how many of its bytes have passed a checksum. Those must be right.
func readRemains(t *testing.T, r *rsm.Remains, original []byte) (log []byte, checked int) {
	t.Helper()
	for part, err := range r.Log(t.Context()) {
		must(t, err)
		if part.Trust == rsm.Checked {
			checked += len(part.Data)
			if !bytes.HasPrefix(original[len(log):], part.Data) {
				t.Errorf("the part at byte %d is wrong, and counts as checked", len(log))
			}
		}
		log = append(log, part.Data...)
	}
	return log, checked
}

func TestExamineWithEachObjectLostOrDamaged(t *testing.T) {
	const chunkSize = 1 << 20
	s := fake.NewSegment(t, 10, 54) // It has three chunks, and its middle lies in the second.
	harms := map[string]func([]byte) []byte{
		"lost":    func([]byte) []byte { return nil },
		"emptied": func([]byte) []byte { return []byte{} },
		"cut":     func(data []byte) []byte { return data[:len(data)/2] },
		"flipped": func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
		"grown":   func(data []byte) []byte { return append(data, 'x') },
	}
	for codec, o := range framedOptions() {
		o.ChunkSize = chunkSize
		mayLose := rsm.BlockSize
		if codec != "plain" {
			mayLose = 2 * chunkSize // A block may reach into two chunks.
		}
		store := fake.NewStore()
		must(t, s.Upload(t.Context(), newBucket(t, store, o)))
		for _, suffix := range segmentSuffixes {
			key := keyOf(store, suffix)
			sound := store.Objects()[key]
			for how, harm := range harms {
				store.Set(key, harm(bytes.Clone(sound)))
				t.Run(fmt.Sprint(codec, ",", suffix, ",", how), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						r, err := newBucket(t, store, o).Examine(t.Context(), s.Metadata)
						must(t, err)
						wantDamage := segment.ErrCorrupt
						if how == "lost" {
							wantDamage = rsm.ErrNoObject
						}
						if suffix == ".log" && how == "flipped" {
							wantDamage = nil // That shows only when the log is read.
						}
						_, hasIndexes := r.Indexes()
						if !errors.Is(r.Damage, wantDamage) || hasIndexes != (suffix == ".log") || (r.Manifest == nil) != (suffix == ".rsm-manifest") {
							t.Errorf("the damage is %v, with indexes: %t, with a manifest: %t", r.Damage, hasIndexes, r.Manifest != nil)
						}

						log, checked := readRemains(t, r, s.Log)
						var isRight bool
						switch {
						case suffix == ".rsm-manifest" && o.KeyPair != "": // The key was in the manifest.
							isRight = len(log) == 0
						case suffix == ".rsm-manifest":
							isRight = bytes.Equal(log, s.Log) && checked == 0
						case suffix == ".indexes" || how == "grown":
							isRight = checked == len(s.Log)
						case how == "flipped":
							isRight = len(log) == len(s.Log) && checked < len(log) && checked >= len(log)-mayLose
						case how == "cut":
							isRight = bytes.HasPrefix(s.Log, log) && len(log) >= chunkSize
						default:
							isRight = len(log) == 0
						}
						if !isRight {
							t.Errorf("%d bytes of %d are left, and %d are checked", len(log), len(s.Log), checked)
						}
					})
				})
			}
			store.Set(key, sound)
		}
	}
}

// A repair gives up what Examine takes for lost, so a segment that may be sound must give an error.
func TestExamineTakesNoFailureOfTheStoreForDamage(t *testing.T) {
	s := fake.NewSegment(t, 0, 6)
	for codec, o := range framedOptions() {
		store := fake.NewStore()
		must(t, s.Upload(t.Context(), newBucket(t, store, o)))
		for _, failure := range []error{errors.New("unreachable"), rsm.ErrNoObject} {
			for _, failing := range append([]string{"List"}, segmentSuffixes...) {
				synctest.Test(t, func(t *testing.T) {
					bucket := newBucket(t, store.Through(func(_ context.Context, call string, do func() error) error {
						if strings.Contains(call, failing) {
							return failure
						}
						return do()
					}), o)
					r, err := bucket.Examine(t.Context(), s.Metadata)
					if err == nil && r.Damage == nil {
						for _, err = range r.Log(t.Context()) {
						}
					}
					if !errors.Is(err, failure) {
						t.Errorf("%s: with %q for %s, it gave %v", codec, failure, failing, err)
					}
				})
			}
		}
		if o.KeyPair == "" {
			continue
		}
		for _, ring := range []map[string]*rsa.PrivateKey{nil, {o.KeyPair: fake.KeyPair(1)}} {
			if _, err := newBucket(t, store, rsm.Options{KeyPairs: ring}).Examine(t.Context(), s.Metadata); !errors.Is(err, rsm.ErrNoKey) {
				t.Errorf("%s: with the wrong ring it gave %v", codec, err)
			}
		}
	}
}
