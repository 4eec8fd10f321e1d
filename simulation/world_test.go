package simulation

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/fake"
)

const (
	rightBucket, rightPrefix = "right", "kafka/"
	wrongBucket, wrongPrefix = "wrong", "typo/"

	// Faults begin after calm, and within storm.
	calm, storm = 40 * time.Second, 4 * time.Minute
)

// A world is one history: two clusters that share a bucket and a prefix.
type world struct {
	t     *testing.T
	seed  uint64
	began time.Time
	keys  string // the folder of the key pairs
	// encrypts is for both clusters, which restore each other's topics.
	encrypts bool

	ctx     context.Context
	running sync.WaitGroup
	stores  map[string]*fake.Store

	// mu guards all below, and the model of the clusters. It is never held during a call to tierd.
	mu           sync.Mutex
	random       *rand.Rand // for what depends on the order of goroutines
	clusters     []*cluster
	topics       []*topic // all that there have ever been
	processes    []*process
	restorations []*restoration
	// misled says that the store has misled its readers, or metadata was lost. A restore may then fall short of its first plan, and says so.
	misled    bool
	paused    time.Duration // how long the producers are to sleep next
	weather   weather
	producing bool
	serial    uint64

	events             []string
	failures           []string
	counts             map[string]int
	atOnce, mostAtOnce int
}

func newWorld(t *testing.T, seed uint64, keys string) *world {
	return &world{
		t: t, seed: seed, began: time.Now(), keys: keys, random: rand.New(rand.NewPCG(seed, 2)), counts: map[string]int{},
		stores: map[string]*fake.Store{rightBucket: fake.NewStore(), wrongBucket: fake.NewStore()}, weather: weather{away: map[string]int{}},
	}
}

func (w *world) run() {
	var stop context.CancelFunc
	w.ctx, stop = context.WithCancel(context.Background())
	plan := rand.New(rand.NewPCG(w.seed, 1))
	w.locked(func() { w.setUp(plan) })
	w.running.Go(w.produce)
	w.running.Go(w.consume)
	w.strike(plan)
	w.heal()
	w.check()
	stop()
	w.running.Wait()
	if w.failures != nil {
		w.t.Errorf("seed %d: %s\nits history:\n%s", w.seed, strings.Join(w.failures, "\n"), strings.Join(w.events, "\n"))
	}
}

func (w *world) setUp(plan *rand.Rand) {
	w.encrypts = plan.IntN(6) == 0
	first := w.newCluster("A", "first", 3, plan)
	secondID := "second"
	if plan.IntN(4) == 0 {
		secondID = first.id // Clusters that are made from one image have one id.
	}
	w.newCluster("B", secondID, 1, plan)
	for _, name := range []string{"orders", "clicks"}[:1+plan.IntN(2)] {
		first.createTiered(name, plan)
	}
	w.producing = true
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// sleep reports whether the history goes on.
func (w *world) sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// pause lets a long time pass, in which no broker runs.
func (w *world) pause(d time.Duration) {
	w.locked(func() { w.paused = d })
	time.Sleep(d + produceInterval)
}

// say adds a line to the history. Like the next three, it is called with the lock held.
func (w *world) say(format string, args ...any) {
	w.events = append(w.events, fmt.Sprintf("%9.2fs ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) trace(format string, args ...any) {
	if *verbose {
		w.say("    "+format, args...)
	}
}

func (w *world) fail(format string, args ...any) {
	if len(w.failures) < 3 {
		w.failures = append(w.failures, fmt.Sprintf(format, args...))
		w.say("FAILURE: "+format, args...)
	}
}

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

func pick[T any](r *rand.Rand, from ...T) (chosen T) {
	if len(from) == 0 {
		return chosen
	}
	return from[r.IntN(len(from))]
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

// writeKeys writes the pairs "right", "wrong" and "next".
func writeKeys(t *testing.T) string {
	dir := t.TempDir()
	for i, id := range []string{"right", "wrong", "next"} {
		private, err := x509.MarshalPKCS8PrivateKey(fake.KeyPair(i))
		must(t, err)
		public, err := x509.MarshalPKIXPublicKey(fake.KeyPair(i).Public())
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, id+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
		must(t, os.WriteFile(filepath.Join(dir, id+".pub"), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), 0o600))
	}
	return dir
}

// must is for the simulation's own work. It may be called on any goroutine.
func must(t *testing.T, err error) {
	if err != nil {
		t.Helper()
		t.Error(err)
	}
}
