package rlmm_test

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// elsewhere returns the world as a broker with another prefix sees it, after copying the objects that match.
func (w *world) elsewhere(copies func(key string) bool) *world {
	other := *w
	var err error
	other.bucket, err = rsm.New(w.store, rsm.Options{Prefix: "other/"})
	must(w, err)
	for key, data := range w.store.Objects() {
		if copies(key) {
			w.store.Set("other/"+key, append([]byte{}, data...))
		}
	}
	return &other
}

func nothing(string) bool { return false }

func (d *daemon) tries(start, end int64) error {
	s := d.segment(start, end)
	if err := d.upload(s); err != nil {
		return err
	}
	return d.finish(s)
}

func TestABrokerWithAnotherStoreChangesNothing(t *testing.T) {
	for name, copies := range map[string]func(string) bool{
		"an empty one":       nothing,
		"half a copy":        func(key string) bool { return !strings.Contains(key, "00000000000000000002-") },
		"only with a marker": func(key string) bool { return strings.HasPrefix(key, "tierd-lives/") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				good := w.start(2)
				deleted := good.copy(0, 1)
				good.copy(2, 3)
				good.copy(4, 5)
				typo := w.elsewhere(copies).start(1) // It would be the one to sweep.
				must(w, good.delete(deleted))
				before := len(w.store.TopicObjects())
				for range 3 {
					if err := typo.tries(6, 7); !errors.Is(err, rlmm.ErrOtherStore) || !strings.Contains(err.Error(), "key.prefix") {
						w.Errorf("its copy gave %v", err)
					}
					if highest, err := typo.HighestOffset(w.ctx(), orders, 0); err == nil {
						w.Errorf("its broker may drop its segments up to offset %d", highest)
					}
					time.Sleep(time.Hour)
				}
				if !errors.Is(typo.StoreRefusal(), rlmm.ErrOtherStore) || len(w.store.TopicObjects()) != before {
					w.Errorf("it says %v, and %d objects have become %d", typo.StoreRefusal(), before, len(w.store.TopicObjects()))
				}
				good.copy(6, 7)

				typo.kill()
				w.start(1).copy(8, 9)
				time.Sleep(time.Minute)
				if _, err := w.bucket.Open(w.ctx(), deleted.Metadata); !errors.Is(err, rsm.ErrNoObject) {
					w.Errorf("once its prefix is mended, the deleted segment gives %v", err)
				}
			})
		})
	}
}

func TestTwoStoresAreNeverBothBound(t *testing.T) {
	for name, segments := range map[string]int64{"on a new cluster": 0, "a whole copy": 1} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				first := w.start(1)
				for i := range segments {
					first.copy(i, i)
				}
				begun := first.segment(5, 5)
				must(w, first.upload(begun))
				second := w.elsewhere(func(key string) bool { return segments > 0 && !strings.Contains(key, "05-") }).start(2)
				finished := map[int32]bool{1: first.finish(begun) == nil}
				for offset := int64(10); offset < 40; offset += 2 {
					time.Sleep(17 * time.Second)
					finished[2] = second.tries(offset, offset) == nil || finished[2]
					finished[1] = first.tries(offset+1, offset+1) == nil || finished[1]
				}
				if finished[1] == finished[2] {
					w.Errorf("copies were finished by %v", finished)
				}
			})
		})
	}
}

func TestAMarkerIsWrittenWhereTheSegmentsAre(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 1)
		for key := range w.store.Objects() {
			if strings.HasPrefix(key, "tierd-lives/") {
				w.store.Set(key, nil)
			}
		}
		time.Sleep(2 * time.Minute)
		d.copy(2, 3)

		// So the cluster also follows its bucket to another place.
		d.kill()
		w.elsewhere(func(string) bool { return true }).start(1).copy(4, 5)
		if err := w.start(2).tries(6, 7); !errors.Is(err, rlmm.ErrOtherStore) {
			w.Errorf("a broker that still has the old place: %v", err)
		}
	})
}

// A folder store whose file system has been unmounted looks like that.
func TestAStoreThatHasJustBecomeEmptyTakesNoCopy(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 1)
		for key := range w.store.Objects() {
			w.store.Set(key, nil)
		}
		if err := d.tries(2, 3); !errors.Is(err, rlmm.ErrOtherStore) {
			w.Errorf("the copy gave %v", err)
		}

		command := w.command()
		if fit, err := command.Fit(w.ctx()); err != nil || fit.Refusal == "" || fit.Missing != 1 {
			w.Errorf("the fit is %+v: %v", fit, err)
		}
		time.Sleep(time.Minute)
		must(w, command.Bind(w.ctx()))
		time.Sleep(time.Minute)
		d.copy(2, 4)
		d.kill()
		w.start(1).copy(5, 6)
	})
}

func TestABrokerWithAnotherKeyRingUploadsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		withKey := func(i int) *world {
			keyed := *w
			var err error
			keyed.bucket, err = rsm.New(w.store, rsm.Options{KeyPair: "current", KeyPairs: map[string]*rsa.PrivateKey{"current": fake.KeyPair(i)}})
			must(w, err)
			return &keyed
		}
		withKey(0).start(1).copy(0, 1)
		for _, other := range []*world{withKey(1), w} {
			if err := other.start(2).tries(2, 3); !errors.Is(err, rlmm.ErrOtherKeys) || !strings.Contains(err.Error(), `"current"`) {
				w.Errorf("its copy gave %v", err)
			}
		}
		w.expectSegments(1)
	})
}

func TestOneLostSegmentStopsNoRestart(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 1)
		must(w, w.bucket.Delete(w.ctx(), d.copy(2, 3).Metadata))
		d.kill()
		w.start(1).copy(4, 5)
	})
}

// With the metadata lost, a broker with another prefix finds an empty store, and may be the first to bind.
func TestClaimsAgainstAnotherStoreDoNotStand(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 1)
		d.kill()
		w.log.Recreate()
		typo := w.elsewhere(nothing).start(1)
		typo.expect()
		time.Sleep(time.Second)
		typo.kill()
		w.start(1).refuses(unknownSegment)
	})
}

func TestALeaderThatHasTieredIsNoFirstStart(t *testing.T) {
	inWorld(t, func(w *world) {
		tiered := segment.Range{First: 0, Last: 99}
		d := w.start(1, func(o *rlmm.Options) {
			o.Tiered = func(context.Context, segment.Partition) (segment.Range, error) { return tiered, nil }
		})
		d.refuses("has tiered offsets 0 to 99")
		tiered.First = 100 // The user has given them up.
		time.Sleep(time.Minute)
		d.expect()
	})
}

// The metadata partition is offline, and comes back without its tail.
func TestALostTailIsFoundAfterAnyOutage(t *testing.T) {
	for _, c := range []struct {
		outage  time.Duration
		restart bool
	}{{10 * time.Minute, false}, {31 * time.Minute, false}, {time.Minute, true}} {
		for _, cut := range []int{1, 2} {
			t.Run(fmt.Sprintf("outage=%v,restart=%t,lost=%d", c.outage, c.restart, cut), func(t *testing.T) {
				inWorld(t, func(w *world) {
					d, other := w.start(1), w.start(2)
					d.copy(0, 1)
					d.copy(2, 3)
					time.Sleep(10 * time.Second)
					w.log.SetHook(func(_ context.Context, call string, do func() error) error {
						if call == "End" || call == "Read" || call == "Append" {
							return errInjected
						}
						return do()
					})
					if c.restart {
						d.kill()
						other.kill()
					}
					time.Sleep(c.outage)
					w.log.CutTail(cut)
					w.log.SetHook(nil)
					if c.restart {
						d = w.start(1)
					}
					time.Sleep(time.Minute)
					d.refuses(unknownSegment)
					if all, _ := d.Summaries(); all[orders].Served {
						w.Error("the partition counts as served, so an import skips it")
					}
					w.expectSegments(2)
					w.importFromBucket()
					time.Sleep(time.Minute)
					d.expect(0, 2)
				})
			})
		}
	}
}

// The uploader dies between its finish record and the bucket, and a follower has read that record.
func TestAFollowerTellsTheBucketBeforeItDropsItsCopy(t *testing.T) {
	inWorld(t, func(w *world) {
		d, follower := w.start(1), w.start(2)
		s := d.segment(0, 1)
		must(w, d.upload(s))
		w.store.SetHook(failing("Put", errInjected))
		if d.finish(s) == nil {
			w.Error("the finish did not wait for the bucket")
		}
		d.kill()
		time.Sleep(10 * time.Second)
		if highest, err := follower.HighestOffset(w.ctx(), orders, 0); err == nil {
			w.Errorf("with the store down, the follower may drop up to offset %d", highest)
		}
		w.store.SetHook(nil)
		if highest, err := follower.HighestOffset(w.ctx(), orders, 0); highest != 1 {
			w.Fatal(highest, err)
		}
		follower.kill()
		w.log.CutTail(2)
		w.start(1).refuses(unknownSegment)
	})
}

func TestTheLifeKeepsFewObjects(t *testing.T) {
	inWorld(t, func(w *world) {
		d, other := w.start(1), w.start(2)
		for offset := range int64(20) {
			d.copy(offset, offset)
			_, _ = other.HighestOffset(w.ctx(), orders, 0)
			time.Sleep(time.Minute)
		}
		time.Sleep(time.Hour + 150*time.Second) // Both may write a heartbeat at the same moment, and one goes a minute later.
		protections, err := rlmm.ReadProtections(w.ctx(), w.bucket)
		lives := protections.Lives
		must(w, err)
		life, objects := lives[d.Life()], len(w.store.Objects())-len(w.store.TopicObjects())
		if objects != 3 || life.ClusterID != "cluster" || time.Since(life.Heartbeat) > 7*time.Minute {
			w.Errorf("%d objects say %+v; want a marker, an end and a heartbeat", objects, life)
		}
	})
}

func TestAnAbandonThatLostItsRaceStaysVoid(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(2) // No sweeper runs, which would remove the void record.
		s := d.segment(0, 1)
		must(w, d.upload(s))
		must(w, d.finish(s))
		finish := w.log.Records()[len(w.log.Records())-1]
		abandon := rlmm.Record{Key: append([]byte{6}, finish.Key[1:]...), Value: finish.Value[:13]}
		_, err := w.log.Append(w.ctx(), w.log.ID(), 0, []rlmm.Record{abandon})
		must(w, err)

		d.copy(2, 3)
		w.log.CutTail(2)
		time.Sleep(time.Minute)
		d.refuses(unknownSegment)
		w.importFromBucket()
		w.log.Compact(false)
		d = w.start(1)
		time.Sleep(time.Minute)
		d.expect(0, 2)
		w.expectSegments(2)
		w.expectRecords(basics + 2*2)
	})
}

func TestAWholeCopyIsSweptOnlyOnceItIsCovered(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		s := d.segment(0, 3)
		must(w, d.upload(s))
		d.kill()
		d = w.start(1)
		for _, next := range []segment.Range{{First: 0, Last: 1}, {First: 2, Last: 4}} {
			time.Sleep(3 * time.Hour)
			if garbage, err := w.command().Abandon(w.ctx(), s.ID); garbage || err != nil {
				w.Errorf("a command may abandon it: %v", err)
			}
			_, err := w.bucket.Open(w.ctx(), s.Metadata)
			must(w, err)
			d.copy(next.First, next.Last)
		}
		time.Sleep(time.Minute)
		w.expectSegments(2)
	})
}

func TestASilentTopicMakesOnlyTheFirstCallerWait(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 1)
		w.log.SetHook(func(ctx context.Context, _ string, _ func() error) error {
			select {
			case <-ctx.Done():
			case <-time.After(10 * time.Second):
			}
			return errInjected
		})
		began := time.Now()
		for index := range int32(300) {
			ctx, cancel := context.WithTimeout(w.Context(), 3*time.Second)
			p := fake.Partition
			p.Index = index
			if _, err := d.List(ctx, p, rlmm.AllEpochs, nil, 1); !errors.Is(err, rlmm.ErrNotReady) {
				w.Errorf("got %v", err)
			}
			cancel()
		}
		if waited := time.Since(began); waited != 3*time.Second {
			w.Errorf("300 calls took %v", waited)
		}
		w.log.SetHook(nil)
		time.Sleep(15 * time.Second)
		d.expect(0)
	})
}

func TestAListingAloneDoesNotShowThatTheMetadataLostNoSegment(t *testing.T) {
	inWorld(t, func(w *world) {
		tiered := segment.Range{First: 0, Last: -1}
		askLeader := func(o *rlmm.Options) {
			o.Tiered = func(context.Context, segment.Partition) (segment.Range, error) { return tiered, nil }
		}
		d := w.start(1, askLeader)
		d.copy(0, 1)
		away := d.copy(2, 3)
		d.kill()
		tiered.Last = 3
		w.log.CutTail(2)
		must(w, w.bucket.Delete(w.ctx(), away.Metadata))
		w.start(1, askLeader).refuses("has tiered offsets 2 to 3")
	})
}

func TestACopyWhoseFinishWasLostOutlastsAListingThatMissesIt(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 1)
		s := d.copy(2, 3)
		manifest := w.bucket.Name(s.Metadata) + ".rsm-manifest"
		away := w.store.Objects()[manifest]
		must(w, w.store.Delete(w.ctx(), []string{manifest}))
		w.log.CutTail(1)
		time.Sleep(time.Minute)
		d.expect(0, 2)
		time.Sleep(3 * time.Hour)
		w.store.Set(manifest, away)
		w.expectSegments(2)
	})
}

func TestAfterABindOnlyTheMarkerTellsTheStore(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 1)
		d.kill()
		time.Sleep(time.Second)
		must(w, w.command().Bind(w.ctx()))
		time.Sleep(time.Hour)
		if err := w.elsewhere(nothing).start(1).tries(2, 3); !errors.Is(err, rlmm.ErrOtherStore) {
			w.Errorf("a copy to another prefix gave %v", err)
		}
	})
}

func TestAClaimThatOverlookedASegmentIsWithdrawn(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1, offload)
		must(w, d.SetLogStart(w.ctx(), orders, 0, 2))
		d.copy(2, 3)
		must(w, d.Recheck(w.ctx(), orders))
		d.expect(2)
		must(w, d.segment(0, 1).Upload(w.ctx(), w.bucket))
		must(w, d.Recheck(w.ctx(), orders))
		d.refuses(unknownSegment)
	})
}

func TestADescriptorShowsThatAPartitionWasOffloaded(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1, offload)
		if known, err := d.Knows(w.ctx(), orders); known || err != nil {
			w.Errorf("before its first copy it is known: %v", err)
		}
		d.copy(0, 1)
		must(w, w.bucket.WriteDescriptor(w.ctx(), orders, rsm.Descriptor{}))
		w.log.Recreate()
		time.Sleep(time.Minute)
		if known, err := d.Knows(w.ctx(), orders); !known {
			w.Errorf("after the loss of the metadata it is unknown: %v", err)
		}
	})
}

func TestInHole(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(2, 3)
		d.copy(6, 7)
		for offset := range int64(10) {
			if hole, err := d.InHole(w.ctx(), orders, 0, offset); err != nil || hole != (offset == 4 || offset == 5) {
				w.Errorf("offset %d: %t, %v", offset, hole, err)
			}
		}
		if hole, _ := d.InHole(w.ctx(), orders, 1, 4); hole {
			w.Error("a segment that an election has undone makes a hole")
		}
	})
}

func TestAnExpiredSegmentThatComesBackStopsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1, offload)
		d.copy(2, 3)
		time.Sleep(time.Hour)
		must(w, d.SetLogStart(w.ctx(), orders, 0, 2))
		must(w, d.segment(0, 1).Upload(w.ctx(), w.bucket))
		must(w, d.Recheck(w.ctx(), orders))
		d.expect(2)
	})
}

func TestNoGapIsRecordedWhileTheBucketHasAnUnknownSegment(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1, offload)
		d.copy(0, 1)
		must(w, d.segment(2, 3).Upload(w.ctx(), w.bucket))
		if d.AddGap(w.ctx(), orders, 0, segment.Range{First: 2, Last: 3}) == nil {
			w.Error("the offsets count as lost")
		}
		d.refuses(unknownSegment)
	})
}
