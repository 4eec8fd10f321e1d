// Package simulation looks for lost records under faults that overlap.
//
// The daemons and the commands are the real ones. They run in virtual time, on
// the fake store and metadata topic, beside a model of Kafka's brokers that acts
// on their answers as a real broker does. A seed chooses the set-up and the
// faults. Nothing is healed between them. At the end all is healed, an operator
// follows the manual, and every record that is still owed must be there.
//
// The order of goroutines is not fixed, so a seed repeats the faults and their
// times, and mostly but not always the failure.
package simulation

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

var (
	histories = flag.Int("histories", 20, "how many histories to run")
	firstSeed = flag.Int("seed", 1, "the seed of the first history; the others count up from it")
	keepGoing = flag.Bool("keep-going", false, "go on after a history has failed")
	verbose   = flag.Bool("trace", false, "print all that happens in a history that fails, with the daemons' logs")
)

// totals are of all histories.
type totals struct {
	mu      sync.Mutex
	counts  map[string]int
	overlap map[int]int // histories, by the most faults that were at work together
}

func newTotals() *totals { return &totals{counts: map[string]int{}, overlap: map[int]int{}} }

func (s *totals) add(w *world) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for what, n := range w.counts {
		s.counts[what] += n
	}
	s.overlap[w.mostAtOnce]++
}

func (s *totals) String() string {
	var text strings.Builder
	var all, three int
	for faults, n := range s.overlap {
		all += n
		if faults >= 3 {
			three += n
		}
	}
	fmt.Fprintf(&text, "%d histories, %d of them with at least three faults at once\n", all, three)
	for _, what := range slices.Sorted(maps.Keys(s.counts)) {
		fmt.Fprintf(&text, "%10d  %s\n", s.counts[what], what)
	}
	return text.String()
}

func TestSimulation(t *testing.T) {
	debug.SetGCPercent(800) // The heap is small, and most of the time would go into collecting it.
	sum := newTotals()
	keys := writeKeys(t)
	var next atomic.Int64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := next.Add(1) - 1; n < int64(*histories) && (*keepGoing || !t.Failed()); n = next.Add(1) - 1 {
				runHistory(t, uint64(*firstSeed)+uint64(n), keys, sum)
			}
		})
	}
	workers.Wait()
	fmt.Print(sum)
}

// In these histories erase runs while the metadata is lost, and the store hides the manifests or is the wrong one.
func TestEraseTakesNoLostHistoryForAnEmptyOne(t *testing.T) {
	keys := writeKeys(t)
	for _, seed := range []uint64{3730, 3950, 5534} {
		runHistory(t, seed, keys, newTotals())
	}
}

func runHistory(t *testing.T, seed uint64, keys string, sum *totals) {
	t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed, keys)
			w.run()
			sum.add(w)
		})
	})
}
