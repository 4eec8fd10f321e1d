package fetch_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
)

// waitAt asks for an offset of the first segment as a consumer does, until it gets it or its patience ends.
func (r *rig) waitAt(offset int64, patience time.Duration) (err error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(250 * time.Millisecond) {
		r.Expect(r.segments[0].Metadata, offset)
		_, err = r.fetch(r.segments[0], offset*fake.BatchSize)
		if err == nil {
			break
		}
	}
	return err
}

func TestAReaderAtDamageCostsFewRequestsAndSeesTheRepair(t *testing.T) {
	const batches, damaged = 12, 6
	lose := func([]byte) []byte { return nil }
	flip := func(data []byte) []byte { data[len(data)*51/100] ^= 1; return data }
	for name, c := range map[string]struct {
		suffix         string
		harm           func([]byte) []byte
		compression    rsm.Compression
		lacksChecksums bool
	}{
		"a lost log":              {suffix: ".log", harm: lose},
		"a damaged log":           {suffix: ".log", harm: flip},
		"an empty log":            {suffix: ".log", harm: func([]byte) []byte { return []byte{} }},
		"a compressed log":        {suffix: ".log", harm: flip, compression: rsm.CompressAll},
		"a log with no checksums": {suffix: ".log", harm: flip, lacksChecksums: true},
		"lost indexes":            {suffix: ".indexes", harm: lose},
		"damaged indexes":         {suffix: ".indexes", harm: flip},
		"a lost manifest":         {suffix: ".rsm-manifest", harm: lose},
		"a damaged manifest":      {suffix: ".rsm-manifest", harm: flip},
	} {
		t.Run(name, func(t *testing.T) {
			options{bucket: rsm.Options{Compression: c.compression, ChunkSize: 100_000}}.inRig(t, 2, batches, 1<<30, func(r *rig) {
				stem := r.bucket.Name(r.segments[0].Metadata)
				if c.lacksChecksums {
					theirs, _, _ := bytes.Cut(r.store.Objects()[stem+".rsm-manifest"], []byte(`,"tierd":`))
					r.store.Set(stem+".rsm-manifest", slices.Concat(theirs, []byte("}}")))
				}
				sound := r.store.Objects()[stem+c.suffix]
				r.store.Set(stem+c.suffix, c.harm(bytes.Clone(sound)))
				if err := r.waitAt(damaged, 90*time.Second); !fetch.IsLoss(err) {
					r.Fatalf("the reader gets %v", err)
				}
				before := r.gets.Load()
				if err := r.waitAt(damaged, time.Minute); !fetch.IsLoss(err) || r.gets.Load()-before > 12 {
					r.Errorf("a minute has cost %d requests, and the reader gets %v", r.gets.Load()-before, err)
				}
				_, err := r.fetch(r.segments[1], 0)
				must(r.T, err)

				r.store.Set(stem+c.suffix, sound)
				if err := r.waitAt(damaged, 31*time.Second); err != nil {
					r.Errorf("half a minute after the repair, the reader gets %v", err)
				}
			})
		})
	}
}

func TestAStoreThatWasWrongBrieflyOrOnlyDownIsSoonAskedAgain(t *testing.T) {
	for failure, lasts := range map[error]time.Duration{rsm.ErrNoObject: time.Second, errors.New("unreachable"): 2 * time.Minute} {
		inRig(t, 1, 4, 1<<30, func(r *rig) {
			r.store.SetHook(func(context.Context, string, func() error) error { return failure })
			if err := r.waitAt(0, lasts); !errors.Is(err, failure) {
				r.Fatalf("the reader gets %v", err)
			}
			r.store.SetHook(nil)
			if err := r.waitAt(0, time.Second); err != nil {
				r.Errorf("a second after %v of %q, the reader gets %v", lasts, failure, err)
			}
		})
	}
}

func TestAReaderAtTheEndOfACutLogCostsFewRequests(t *testing.T) {
	inRig(t, 1, 12, 1<<30, func(r *rig) {
		key := r.bucket.Name(r.segments[0].Metadata) + ".log"
		r.store.Set(key, r.store.Objects()[key][:300_100])
		if r.waitAt(6, 90*time.Second) == nil {
			r.Fatal("the reader has passed the cut")
		}
		before := r.gets.Load()
		if err := r.waitAt(6, time.Minute); r.gets.Load()-before > 12 {
			r.Errorf("a minute has cost %d requests, and the reader gets %v", r.gets.Load()-before, err)
		}
	})
}
