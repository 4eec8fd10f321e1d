package ordered_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierd/tierd/internal/ordered"
)

// repeat yields n so many times, one each second. For 1, it fails instead.
func repeat(_ context.Context, n int) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for range n {
			time.Sleep(time.Second)
			if n == 1 {
				yield(0, errBroken)
			} else if !yield(n, nil) {
				return
			}
		}
	}
}

func appendTo(got *[]int) func(int, iter.Seq2[int, error]) error {
	return func(_ int, results iter.Seq2[int, error]) error {
		values, errs := collect(results)
		*got = append(*got, values...)
		return errors.Join(errs...)
	}
}

func TestAPipeKeepsItsOrderAtAnyWidth(t *testing.T) {
	for width, want := range map[int]time.Duration{1: 9 * time.Second, 2: 7 * time.Second, 4: 4 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			var got []int
			err := ordered.Pipe(t.Context(), ordered.Of(slices.Values([]int{4, 2, 0, 3})), width, 10, repeat, appendTo(&got))
			if !slices.Equal(got, []int{4, 4, 4, 4, 2, 2, 3, 3, 3}) || err != nil || time.Since(began) != want {
				t.Errorf("width %d: got %v, %v after %v; want %v", width, got, err, time.Since(began), want)
			}
		})
	}
}

func TestAPipesFirstErrorComesInItsPlace(t *testing.T) {
	failingInput := func(yield func(int, error) bool) { _ = yield(2, nil) && yield(0, errBroken) && yield(4, nil) }
	for name, in := range map[string]iter.Seq2[int, error]{
		"of a producer": ordered.Of(slices.Values([]int{2, 1, 4})),
		"of the input":  failingInput,
	} {
		synctest.Test(t, func(t *testing.T) {
			var got []int
			err := ordered.Pipe(t.Context(), in, 10, 0, repeat, appendTo(&got))
			if !slices.Equal(got, []int{2, 2}) || !errors.Is(err, errBroken) {
				t.Errorf("%s: got %v, %v", name, got, err)
			}
		})
	}
}

func TestProducersWaitForTheConsumerAndAreNeverCutShortInSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const width, ahead = 3, 5
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var produced atomic.Int32
		endless := func(context.Context, int) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				for yield(int(produced.Add(1)), nil) {
				}
			}
		}
		consume := func(_ int, results iter.Seq2[int, error]) error {
			synctest.Wait()
			if got := produced.Load(); got != width*(ahead+1) {
				t.Errorf("%d results wait", got)
			}
			cancel()
			_, errs := collect(results)
			return errors.Join(errs...)
		}
		err := ordered.Pipe(ctx, ordered.Of(slices.Values(make([]int, 10))), width, ahead, endless, consume)
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}
