package rlmm_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// through returns the world as a process sees it whose calls pass these hooks, and no others.
func (w *world) through(log, store fake.Hook) *world {
	seen := *w
	seen.log, seen.store = w.log.Through(log), w.store.Through(store)
	var err error
	seen.bucket, err = rsm.New(seen.store, rsm.Options{})
	must(w, err)
	return &seen
}

// successor returns a replacement of old. Each generation has a size of its own.
func (w *world) successor(old fake.Segment) fake.Segment {
	id := old.ID.UUID.Successor(0)
	s := fake.SegmentOfBatches(w, old.StartOffset, old.EndOffset, 100+id.Generation())
	s.ID.UUID = id
	return s
}

// replacement runs meanwhile once the objects of next are stored.
func (w *world) replacement(old, next fake.Segment, meanwhile ...func()) rlmm.Replacement {
	return rlmm.Replacement{Old: old.Metadata, New: next.Metadata, Store: func(ctx context.Context) ([]byte, error) {
		err := next.Upload(ctx, w.bucket)
		for _, do := range meanwhile {
			do()
		}
		return nil, err
	}}
}

func (w *world) replace(old fake.Segment) fake.Segment {
	w.Helper()
	next := w.successor(old)
	must(w, w.command().Replace(w.Context(), w.replacement(old, next)))
	return next
}

// beforeFinish returns the world of a command that has made its last check, and stalls in the write of its finish while meanwhile runs.
func (w *world) beforeFinish(meanwhile func()) *world {
	var appends int
	return w.through(func(_ context.Context, call string, do func() error) error {
		if call == "Append" {
			appends++
		}
		if call == "Append" && appends == 2 {
			meanwhile()
		}
		return do()
	}, nil)
}

// replaceUntil kills the command at one of its calls, which takes effect or not. It reports whether the command came that far.
func (w *world) replaceUntil(step int64, lands bool, old, next fake.Segment) (wasKilled bool, _ error) {
	var isLoaded atomic.Bool
	var calls atomic.Int64
	hook := func(_ context.Context, _ string, do func() error) error {
		if !isLoaded.Load() {
			return do()
		}
		call := calls.Add(1) - 1
		if call < step {
			return do()
		}
		if call == step && lands {
			_ = do()
		}
		return errInjected
	}
	mortal := w.through(hook, hook)
	command := mortal.command()
	isLoaded.Store(true)
	err := command.Replace(w.ctx(), mortal.replacement(old, next))
	return calls.Load() > step, err
}

// standing returns which of a family stands, and checks that every query agrees. The partition must have no other segment.
func (d *daemon) standing(family ...fake.Segment) fake.Segment {
	d.w.Helper()
	ctx := d.w.ctx()
	page, listErr := d.List(ctx, orders, rlmm.AllEpochs, nil, 10)
	size, sizeErr := d.Size(ctx, orders, 0)
	found, _, findErr := d.Find(ctx, orders, 0, family[0].EndOffset)
	highest, highestErr := d.HighestOffset(ctx, orders, 0)
	history, historyErr := d.History(ctx, orders)
	i := slices.IndexFunc(family, func(s fake.Segment) bool { return s.ID == found.ID })
	if err := errors.Join(listErr, sizeErr, findErr, highestErr, historyErr); err != nil || i < 0 {
		d.w.Errorf("broker %d finds %s: %v", d.id, found.ID, err)
		return fake.Segment{}
	}
	s := family[i]
	if len(page) != 1 || page[0].ID != s.ID || size != s.Size || highest != s.EndOffset || len(history.Segments) != 1 {
		d.w.Errorf("broker %d finds %s, but lists %d segments, of %d bytes, up to offset %d, and has %d in its history",
			d.id, s.ID, len(page), size, highest, len(history.Segments))
	}
	return s
}

func (d *daemon) expectStanding(want fake.Segment) {
	d.w.Helper()
	d.standing(want)
}

// expectOnly checks that the bucket has the three objects of each of these segments, and no object of another.
func (w *world) expectOnly(want ...fake.Segment) {
	w.Helper()
	synctest.Wait()
	left := w.store.TopicObjects()
	for _, s := range want {
		name := w.bucket.Name(s.Metadata)
		for _, suffix := range []string{".log", ".indexes", ".rsm-manifest"} {
			if _, isThere := left[name+suffix]; !isThere {
				w.Errorf("the bucket lacks %s", name+suffix)
			}
			delete(left, name+suffix)
		}
		delete(left, name+".stands")
	}
	for key := range left {
		if strings.Contains(key, "/0000") {
			w.Errorf("the bucket still has %s", key)
		}
	}
}

func (w *world) standsInBucket(s fake.Segment) bool {
	stands, err := w.bucket.Stands(w.ctx(), s.Metadata)
	must(w, err)
	return stands
}

// restartAfter lets time pass with no daemon, which is quicker, and then gives a new one a minute.
func (d *daemon) restartAfter(pause time.Duration, change ...func(*rlmm.Options)) *daemon {
	d.kill()
	d.w.log.Compact(true)
	time.Sleep(pause)
	d = d.w.start(d.id, change...)
	time.Sleep(time.Minute)
	return d
}

// expectSameVerdict compacts the topic, and checks that a new reader gives each copy the state that d does.
func (d *daemon) expectSameVerdict(when string) {
	d.w.Helper()
	verdict := func(c *rlmm.Client) map[segment.UUID]segment.State {
		copies, _, err := c.ServedCopies(d.w.ctx(), orders)
		must(d.w, err)
		states := map[segment.UUID]segment.State{}
		for _, m := range copies {
			states[m.ID.UUID] = m.State
		}
		return states
	}
	synctest.Wait()
	before := verdict(d.Client)
	d.w.log.Compact(false)
	if after := verdict(d.w.command()); fmt.Sprint(before) != fmt.Sprint(after) {
		d.w.Errorf("%s: the states are %v, and after compaction %v", when, before, after)
	}
}

func TestNoQueryCountsBothSegmentsOrNeither(t *testing.T) {
	inWorld(t, func(w *world) {
		family := []fake.Segment{w.start(3).copy(0, 1)}
		family = append(family, w.successor(family[0]))
		family = append(family, w.successor(family[1]))
		observer := w.through(nil, nil).start(2)
		var generations []int
		w.log.SetHook(func(_ context.Context, call string, do func() error) error {
			err := do()
			if call == "Append" {
				generations = append(generations, observer.standing(family...).ID.UUID.Generation())
			}
			return err
		})
		for i := range 2 {
			must(w, w.command().Replace(w.ctx(), w.replacement(family[i], family[i+1])))
		}
		w.start(1)
		time.Sleep(time.Minute)
		w.expectOnly(family[2])
		if len(generations) < 6 || !slices.Equal(slices.Compact(slices.Clone(generations)), []int{0, 1, 2}) {
			w.Errorf("after each write these generations stood: %v", generations)
		}
		w.expectRecords(basics + 2)
	})
}

func TestAReplacementIsVoidIfTheOldSegmentHasGoneMeanwhile(t *testing.T) {
	for _, fate := range []string{"expires", "is replaced"} {
		for _, when := range []string{"before the start", "during the upload", "before the finish"} {
			for _, frozen := range []time.Duration{0, 2 * time.Minute} {
				t.Run(fmt.Sprintf("it %s %s,frozen=%v", fate, when, frozen), func(t *testing.T) {
					inWorld(t, func(w *world) {
						d := w.start(1)
						old := d.copy(0, 1)
						late := w.successor(old)
						var winners []fake.Segment
						overtake := func() {
							if fate == "expires" {
								must(w, d.delete(old))
							} else {
								winners = append(winners, w.replace(old))
							}
							time.Sleep(frozen)
						}
						command, r := w.command(), w.replacement(old, late)
						switch when {
						case "before the start":
							overtake()
						case "during the upload":
							store := r.Store
							r.Store = func(ctx context.Context) ([]byte, error) { overtake(); return store(ctx) }
						default:
							command = w.beforeFinish(overtake).command()
						}
						if err := command.Replace(w.Context(), r); !errors.Is(err, rlmm.ErrOvertaken) {
							w.Errorf("the late one gave %v", err)
						}
						d.expectSameVerdict("at once")
						time.Sleep(2 * time.Minute)
						if winners == nil {
							d.expect()
						} else {
							d.expectStanding(winners[0])
						}
						w.expectOnly(winners...)
						w.expectRecords(basics + 2*len(winners))
					})
				})
			}
		}
	}
}

func TestOfTwoRivalsAtMostOneFinishes(t *testing.T) {
	var wins int
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			inWorld(t, func(w *world) {
				d := w.start(1)
				old := d.copy(0, 0)
				rivals := []fake.Segment{w.successor(old), w.successor(old)}
				outcomes := []chan error{make(chan error), make(chan error)}
				for i, rival := range rivals {
					random := rand.New(rand.NewPCG(seed, uint64(i)))
					command := w.through(func(_ context.Context, call string, do func() error) error {
						if call == "Append" {
							time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
						}
						return do()
					}, nil).command()
					go func() { outcomes[i] <- command.Replace(w.Context(), w.replacement(old, rival)) }()
				}
				want := old
				for i, rival := range rivals {
					switch err := <-outcomes[i]; {
					case err == nil && want.ID == old.ID:
						want = rival
						wins++
					case !errors.Is(err, rlmm.ErrOvertaken):
						w.Errorf("rival %d gave %v", i, err)
					}
				}
				d.expectSameVerdict("at once")
				time.Sleep(time.Minute)
				d.expectStanding(want)
				w.expectOnly(want)
			})
		})
	}
	if wins == 0 {
		t.Error("no rival ever finished")
	}
}

func TestACommandThatIsKilledAtAnyCallLeavesOneSegment(t *testing.T) {
	for _, lands := range []bool{false, true} {
		for step, wasKilled := int64(0), true; wasKilled && !t.Failed(); step++ {
			inWorld(t, func(w *world) {
				d := w.start(1)
				old := d.copy(0, 0)
				next := w.successor(old)
				var err error
				wasKilled, err = w.replaceUntil(step, lands, old, next)
				stands := d.standing(old, next)
				if (err == nil && stands.ID != next.ID) || (err != nil && !wasKilled) {
					w.Errorf("it gave %v, and %s stands", err, stands.ID)
				}
				if stands.ID == old.ID && !w.standsInBucket(old) {
					w.Error("the bucket alone shows a replacement that has not finished")
				}
				d.restartAfter(25 * time.Hour).expectStanding(stands)
				w.expectOnly(stands)
				w.expectRecords(basics + 2)
				if w.Failed() {
					w.Logf("it was killed at call %d, lands=%t", step, lands)
				}
			})
		}
	}
}

// killedBeforeFinish leaves a whole replacement that is still open.
func (w *world) killedBeforeFinish(old fake.Segment) fake.Segment {
	w.Helper()
	next := w.successor(old)
	var isDead atomic.Bool
	command := w.through(func(_ context.Context, _ string, do func() error) error {
		if isDead.Load() {
			return errInjected
		}
		return do()
	}, nil).command()
	if command.Replace(w.ctx(), w.replacement(old, next, func() { isDead.Store(true) })) == nil {
		w.Fatal("the command has outlived its death")
	}
	return next
}

func TestTheNextAttemptClearsUpAfterAKilledOne(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		old := d.copy(0, 1)
		killed := w.killedBeforeFinish(old)
		time.Sleep(2 * time.Minute)
		w.expectOnly(old, killed)
		next := w.replace(old)
		time.Sleep(time.Minute)
		d.expectStanding(next)
		w.expectOnly(next)
	})
}

func TestCompactionNeverChangesTheVerdict(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			inWorld(t, func(w *world) {
				random := rand.New(rand.NewPCG(seed, 0))
				d := w.start(1)
				stands := d.copy(0, 0)
				for step := range 12 {
					next := w.successor(stands)
					switch random.IntN(5) {
					case 0:
						r := w.replacement(stands, next)
						r.KeepsOld = random.IntN(2) == 0
						must(w, w.command().Replace(w.ctx(), r))
					case 1:
						_, _ = w.replaceUntil(random.Int64N(30), random.IntN(2) == 0, stands, next)
					case 2:
						w.killedBeforeFinish(stands)
					case 3:
						w.log.SetLeader(1 + random.Int32N(2)) // Nothing is swept while broker 2 leads.
					default:
						time.Sleep(time.Duration(random.IntN(30)) * time.Second)
					}
					stands = d.standing(stands, next)
					d.expectSameVerdict(fmt.Sprint("step ", step))
					_, err := w.bucket.Open(w.ctx(), stands.Metadata)
					must(w, err)
				}
				must(w, d.delete(stands))
				w.log.SetLeader(1)
				for range 15 {
					d.expectSameVerdict("after the delete")
					d.expect()
					time.Sleep(2 * time.Second)
				}
				d.restartAfter(8 * 24 * time.Hour).expect()
				w.expectOnly()
				w.expectRecords(basics)
			})
		})
	}
}

func TestHowLongTheOldObjectsStay(t *testing.T) {
	const day = 24 * time.Hour
	grace := func(o *rlmm.Options) { o.DeleteGrace = 2 * day }
	for _, keepsOld := range []bool{false, true} {
		t.Run(fmt.Sprint("keepsOld=", keepsOld), func(t *testing.T) {
			inWorld(t, func(w *world) {
				d := w.start(1, grace)
				old := d.copy(0, 1)
				next := w.successor(old)
				r := w.replacement(old, next)
				r.KeepsOld = keepsOld
				must(w, w.command().Replace(w.ctx(), r))
				time.Sleep(15 * time.Second)
				w.expectOnly(old, next) // The reads that are under way may end.
				time.Sleep(45 * time.Second)
				if keepsOld {
					d = d.restartAfter(rlmm.DefaultUnexplainedGrace-time.Hour, grace)
					w.expectOnly(old, next)
					if w.standsInBucket(old) || !w.standsInBucket(next) {
						w.Error("the bucket alone does not show the replacement")
					}
					d = d.restartAfter(time.Hour, grace)
				}
				d.expectStanding(next)
				w.expectOnly(next)
			})
		})
	}
}

func TestACommandCanWaitUntilTheBucketShowsItsReplacement(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		old := d.copy(0, 1)
		d.kill()
		next := w.replace(old)
		err := w.command().AwaitSettled(w.ctx(), []segment.Partition{orders})
		if err == nil || !strings.Contains(err.Error(), "a restore would take the old segment") || !w.standsInBucket(old) {
			w.Errorf("with no daemon, the wait has ended with %v", err)
		}
		w.start(1)
		must(w, w.command().AwaitSettled(w.ctx(), []segment.Partition{orders}))
		if w.standsInBucket(old) || !w.standsInBucket(next) {
			w.Error("the bucket alone does not show the replacement")
		}
	})
}

// In each case the old segment is the only copy that a reader of the bucket would find.
func TestTheOldObjectsStayUntilTheBucketShowsAWholeReplacement(t *testing.T) {
	for _, fault := range []string{".log", ".indexes", ".rsm-manifest", "Put", "List"} {
		t.Run(fault, func(t *testing.T) {
			inWorld(t, func(w *world) {
				copier := w.start(2)
				old := copier.copy(0, 1)
				copier.kill()
				next := w.replace(old)
				key := w.bucket.Name(next.Metadata) + fault
				lost := w.store.Objects()[key]
				w.store.Set(key, nil)
				w.store.SetHook(failing(fault+" "+w.bucket.Name(next.Metadata), errInjected))
				d := w.start(1).restartAfter(30 * 24 * time.Hour)
				if unsettled, err := d.Unsettled(orders); err != nil || !slices.Equal(unsettled, []segment.UUID{old.ID.UUID}) {
					w.Errorf("%v are unsettled: %v", unsettled, err)
				}
				w.store.SetHook(nil)
				w.store.Set(key, lost)
				w.expectOnly(old, next)
				time.Sleep(2 * time.Minute)
				w.expectOnly(next)
			})
		})
	}
}

func TestALostTailDoesNotBringTheOldSegmentBack(t *testing.T) {
	for name, kept := range map[string]int{"from the start on": 0, "from the finish on": 1, "from the old one's delete on": 2} {
		for _, outage := range []time.Duration{0, 25 * time.Hour} {
			t.Run(fmt.Sprintf("%s,outage=%v", name, outage), func(t *testing.T) {
				inWorld(t, func(w *world) {
					d := w.start(1)
					old := d.copy(0, 1)
					before := len(w.log.Records())
					next := w.replace(old)
					time.Sleep(time.Minute)
					w.expectOnly(next)
					if outage > 0 {
						d.kill()
					}
					w.log.CutTail(len(w.log.Records()) - before - kept)
					if outage > 0 {
						d = d.restartAfter(outage)
					}
					time.Sleep(time.Minute)
					if found, _, err := d.Find(w.ctx(), orders, 0, 0); err == nil && found.ID != next.ID {
						w.Errorf("a reader is sent to %s", found.ID)
					}
					d = d.restartAfter(25 * time.Hour)
					w.expectOnly(next)
					w.importFromBucket()
					time.Sleep(time.Minute)
					d.expectStanding(next)
					w.expectOnly(next)
				})
			})
		}
	}
}

// The command that was to repair the old segment is killed, and its upload is all that is left of the records.
func TestAnUnfinishedReplacementOfALostSegmentIsNotSwept(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		old := d.copy(0, 1)
		killed := w.killedBeforeFinish(old)
		must(w, w.bucket.Delete(w.ctx(), old.Metadata))
		if garbage, err := w.command().Abandon(w.ctx(), killed.ID); garbage {
			w.Errorf("a command may abandon it: %v", err)
		}
		d = d.restartAfter(25 * time.Hour)
		w.expectOnly(killed)
		next := w.replace(old)
		time.Sleep(2 * time.Minute)
		d.expectStanding(next)
		w.expectOnly(next)
	})
}

// A broker decides on its delete from a view that is a few seconds old.
func TestALateDeleteOfTheOldSegmentSparesItsReplacement(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(2)
		old := d.copy(0, 1)
		land := w.delayAppend()
		if d.delete(old) == nil {
			w.Fatal("the delete was not delayed")
		}
		next := w.replace(old)
		land()
		d.expectSameVerdict("at once")
		w.start(1)
		time.Sleep(time.Minute)
		d.expectStanding(next)
		w.expectOnly(next)
	})
}

func TestADeletedTopicLeavesNothingOfAFamily(t *testing.T) {
	inWorld(t, func(w *world) {
		w.killedBeforeFinish(w.replace(w.start(2).copy(0, 1)))
		w.log.SetGone(orders.TopicID, true)
		w.start(1)
		time.Sleep(5 * time.Minute)
		w.expectSegments(0)
		w.expectRecords(basics - 1)
	})
}

// The command cannot tell the bucket of its finish, so the sweeper must, before it removes the old objects.
func TestALostFinishShowsEvenIfItsCommandHasFailed(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		old := d.copy(0, 1)
		next, before := w.successor(old), len(w.log.Records())
		command := w.through(nil, failing("Put tierd-lives/", errInjected)).command()
		if err := command.Replace(w.ctx(), w.replacement(old, next)); !errors.Is(err, errInjected) {
			w.Errorf("the command gave %v", err)
		}
		time.Sleep(time.Minute)
		d.kill()
		w.log.CutTail(len(w.log.Records()) - before - 1)
		d.restartAfter(25 * time.Hour).refuses(unknownSegment)
		w.expectOnly(next)
	})
}

// If the records of one segment went before those of the other, a later reading would take the other for stored.
func TestAnExpiredFamilyStaysExpiredWhileTheStoreFails(t *testing.T) {
	for name, expire := range map[string]func(d *daemon, old, next fake.Segment){
		"a void replacement cannot be removed": func(d *daemon, old, next fake.Segment) {
			d.w.store.SetHook(func(_ context.Context, call string, do func() error) error {
				if strings.HasPrefix(call, "Delete") && strings.Contains(call, next.ID.UUID.String()) {
					return errInjected
				}
				return do()
			})
			command := d.w.beforeFinish(func() { must(d.w, d.delete(old)) }).command()
			if err := command.Replace(d.w.ctx(), d.w.replacement(old, next)); !errors.Is(err, rlmm.ErrOvertaken) {
				d.w.Errorf("the replacement gave %v", err)
			}
		},
		"a replacement expires before it is confirmed": func(d *daemon, old, next fake.Segment) {
			d.w.store.SetHook(failing("Put "+d.w.bucket.Name(next.Metadata)+".stands", errInjected))
			must(d.w, d.w.command().Replace(d.w.ctx(), d.w.replacement(old, next)))
			time.Sleep(5 * time.Second) // The sweeper fails to confirm it, and backs off.
			must(d.w, d.delete(next))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				d := w.start(1)
				old := d.copy(0, 1)
				expire(d, old, w.successor(old))
				for range 10 {
					time.Sleep(2 * time.Second)
					d.expectSameVerdict("while the store fails")
				}
				w.store.SetHook(nil)
				d.restartAfter(0).expect()
				w.expectOnly()
			})
		})
	}
}

func TestAnImportSweepsTheRestOfAFamily(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(2)
		old := d.copy(0, 1)
		next := w.replace(old)
		killed := w.killedBeforeFinish(next)
		d.kill()
		w.log.Recreate()
		d = w.start(1)
		old.State, next.State = segment.CopyFinished, segment.CopyFinished
		adoption := rlmm.Adoption{Segments: []segment.Metadata{next.Metadata}, Outranked: []segment.Metadata{old.Metadata, killed.Metadata}, Whole: true}
		must(w, w.command().Adopt(w.ctx(), orders, adoption))
		d.expectStanding(next)
		time.Sleep(time.Minute)
		w.expectOnly(next)
	})
}
