package rlmm_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierd/tierd/rlmm"
)

// slowEnds makes each answer about the shard's end arrive late, and returns their count.
func (w *world) slowEnds(delay time.Duration) *atomic.Int32 {
	var ends atomic.Int32
	w.log.SetHook(func(ctx context.Context, call string, do func() error) error {
		err := do()
		if call != "End" {
			return err
		}
		ends.Add(1)
		select {
		case <-time.After(delay):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return &ends
}

func TestQuestionsShareOnlyAReadThatBeganAfterThem(t *testing.T) {
	for _, askers := range []int{10, 100} {
		inWorld(t, func(w *world) {
			reader, writer := w.start(1, offload), w.start(2, offload)
			must(w, writer.SetLogStart(w.ctx(), orders, 0, 1))
			must(w, reader.Ready(w.ctx(), orders))
			ends := w.slowEnds(100 * time.Millisecond)

			var asking sync.WaitGroup
			ask := func(want int64) {
				h, err := reader.History(w.Context(), orders)
				if err != nil || h.LogStart < want {
					w.Errorf("got %+v and %v, want a log start of %d", h, err, want)
				}
			}
			asking.Go(func() { ask(1) })
			time.Sleep(time.Millisecond)
			must(w, writer.SetLogStart(w.ctx(), orders, 0, 2)) // The read that is under way misses this.
			for range askers {
				asking.Go(func() { ask(2) })
			}
			asking.Wait()
			if ends.Load() != 2 {
				w.Errorf("%d questions made %d reads, want 2", askers+1, ends.Load())
			}
		})
	}
}

func TestQuestionsShareAFailureButNotAnothersTimeout(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1, offload)
		must(w, d.Ready(w.ctx(), orders))
		asked := rlmm.Now()
		w.slowEnds(100 * time.Millisecond)
		impatient, cancel := context.WithTimeout(w.Context(), time.Millisecond)
		defer cancel()
		if _, err := d.HistorySince(impatient, orders, asked); err == nil {
			w.Error("an answer came before the read")
		}
		_, err := d.HistorySince(w.ctx(), orders, asked)
		must(w, err)

		asked = rlmm.Now()
		w.log.SetHook(failing("End", errInjected))
		_, first := d.HistorySince(w.ctx(), orders, asked)
		w.log.SetHook(nil)
		_, second := d.HistorySince(w.ctx(), orders, asked)
		if !errors.Is(first, errInjected) || !errors.Is(second, errInjected) {
			w.Errorf("got %v and %v", first, second)
		}
		_, err = d.History(w.ctx(), orders)
		must(w, err)
	})
}

func TestARecentListingFailsOnceTheReadsFallBehind(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.start(1)
		d.copy(0, 9)
		w.log.SetHook(failing("End", errInjected))
		page, err := d.ListRecent(w.ctx(), orders, rlmm.AllEpochs, 10)
		if err != nil || len(page) != 1 {
			w.Errorf("got %v and %v", page, err)
		}
		time.Sleep(7 * time.Second)
		page, err = d.ListRecent(w.ctx(), orders, rlmm.AllEpochs, 10)
		if !errors.Is(err, rlmm.ErrNotReady) {
			w.Errorf("got %v and %v", page, err)
		}
	})
}
