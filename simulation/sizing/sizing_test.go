// Package sizing measures what a large cluster costs: a daemon's memory, start-up and CPU, and the requests to the store.
// `make sizing` prints the figures of docs/operating.md. With no flags it runs a tiny cluster.
//
// One daemon and one read replica are the real ones. They run in virtual time, on the fake store and beside a model of the
// brokers. The metadata has every segment of the cluster. The bucket has every descriptor, but
// all segments only of the partitions that copy, expire and are read.
package sizing

import (
	"flag"
	"runtime"
	"runtime/debug"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

var (
	partitions = flag.Int("partitions", 100, "how many partitions the cluster has: a multiple of 100")
	segments   = flag.Int64("segments", 20, "how many segments each partition has: from 10 to 2000")
	window     = flag.Duration("window", time.Minute, "for how much virtual time an idle process is watched")
)

const (
	month = 30 * 24 * time.Hour
	// daemonsGCPercent is what cmd/tierd sets.
	daemonsGCPercent = 40
	mib              = 1 << 20
	// pace is about the time between two copies on a broker that leads 2,000 partitions.
	pace = 2 * time.Second
	// settleTime lets the background work end that a copy or a delete leaves.
	settleTime = time.Minute
)

func TestSizing(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(daemonsGCPercent))
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, *partitions, *segments)
		t.Logf("%d partitions with %d segments each, on %d brokers; %d partitions are active",
			*partitions, *segments, brokers, len(w.cluster.active))
		w.firstStart()
		d := w.restart()
		defer d.stop()
		daemonIdle := w.idle("daemon", d.process)

		heapBefore := liveHeap()
		r := w.startReplica()
		defer r.stop()
		wait(*window)
		t.Logf("read replica, its first %v: %v", *window, r.store.take())
		t.Logf("read replica, live heap: %d MiB", (liveHeap()-heapBefore)/mib)
		replicaIdle := w.idle("read replica", r.process)

		// The first copy of a partition after a start also updates its index, so it is left out.
		w.repeat(1, d.copyNext)
		forEach := func(work string, do func(*partition)) {
			d.store.take()
			r.store.take()
			began := time.Now()
			w.repeat(rounds, do)
			windows := float64(time.Since(began)) / float64(*window)
			share := 1 / float64(rounds*len(w.cluster.busy()))
			t.Logf("daemon, for each segment %s: %v", work, d.store.take().minus(daemonIdle.times(windows)).times(share))
			t.Logf("read replica, for each segment %s: %v", work, r.store.take().minus(replicaIdle.times(windows)).times(share))
		}
		forEach("copied", d.copyNext)
		forEach("expired", d.expireOldest)
		w.checkAllWasDone(d, r)
	})
}

// wait lets virtual time pass, and all work that is then due.
func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// firstStart leaves in the bucket and in the metadata what a daemon would have written while the cluster grew.
func (w *world) firstStart() {
	d := w.startDaemon()
	defer d.stop()
	wait(*window)
}

// restart measures a daemon's start, up to the moment when it serves every partition of its broker.
func (w *world) restart() *pluginDaemon {
	t := w.t
	heapBefore := liveHeap()
	cpuBefore := cpuTime(t)
	d := w.startDaemon()
	for _, p := range w.cluster.partitions {
		if p.leader == ourBroker {
			for d.manager.Ready(d.ctx, p.id) != nil {
				wait(time.Second)
			}
		}
	}
	t.Logf("daemon, start-up: %.1f CPU s", (cpuTime(t) - cpuBefore).Seconds())
	wait(*window)
	t.Logf("daemon, its first %v: %v", *window, d.store.take())
	heap := float64(liveHeap() - heapBefore)
	t.Logf("daemon, live heap: %.0f MiB, or %.0f bytes a segment", heap/mib, heap/float64(*partitions)/float64(*segments))
	t.Logf("peak resident memory: %d MiB, with the fake store's live heap of %d MiB", peakResident(t)/mib, heapBefore/mib)
	return d
}

// idle returns the requests of one window. Its CPU is that of the whole simulation.
func (w *world) idle(name string, p *process) requests {
	cpuBefore := cpuTime(w.t)
	p.store.take()
	wait(*window)
	count := p.store.take()
	w.t.Logf("%s, idle for a month: %v", name, count.times(float64(month)/float64(*window)))
	w.t.Logf("%s, idle: all that runs takes %.1f%% of a core", name, 100*float64(cpuTime(w.t)-cpuBefore)/float64(*window))
	return count
}

// repeat calls do for each busy partition in turn, so many times over.
func (w *world) repeat(times int, do func(*partition)) {
	for range times {
		for _, p := range w.cluster.busy() {
			do(p)
			wait(pace)
		}
	}
	wait(settleTime)
}

// checkAllWasDone makes sure that no figure is low because its work was left undone.
func (w *world) checkAllWasDone(d *pluginDaemon, r *readReplica) {
	t := w.t
	summaries, err := d.manager.Summaries()
	must(t, err)
	for _, p := range w.cluster.partitions {
		got := summaries[p.id]
		start, end := p.start.Load(), p.end.Load()
		if !got.Served || int64(got.Segments) != end-start || got.Offsets.First != start {
			t.Fatalf("the daemon has %+v, want a segment for each offset from %d up to %d", got, start, end)
		}
	}
	for _, p := range w.cluster.busy() {
		stays, _, err := d.bucket.Has(d.ctx, w.cluster.segmentAt(p, rounds-1))
		if stays || err != nil {
			t.Fatalf("an expired segment of %s is still stored, or %v", p.id, err)
		}
	}
	if got, want := r.consumed.Load(), int64((1+rounds)*len(w.cluster.busy())); got != want {
		t.Errorf("the consumer has read %d new records, want %d", got, want)
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // A pool keeps its contents for one more collection.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func usage(t *testing.T) (u syscall.Rusage) {
	must(t, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return u
}

func cpuTime(t *testing.T) time.Duration {
	u := usage(t)
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

// peakResident is in bytes. Linux counts in KiB, and macOS in bytes.
func peakResident(t *testing.T) int64 {
	if runtime.GOOS == "darwin" {
		return usage(t).Maxrss
	}
	return usage(t).Maxrss << 10
}
