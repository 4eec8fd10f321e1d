package simulation

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"
)

// These faults are commands that an operator runs at a bad time.

// execute runs a command, which may be killed or frozen, or be given a wrong prefix. The history has its error.
func (f *fault) execute(c command) {
	f.begins("see the next line")
	if f.r.IntN(15) == 0 {
		c.mistake = otherPrefix
	}
	interrupted := f.r.IntN(2) == 0
	f.mu.Unlock()
	defer f.mu.Lock()
	_ = c.execute(func(p *process) {
		if interrupted {
			f.interrupt(p, f.r.IntN(2) == 0, pick(f.r, 3, 30))
		}
	})
}

// gc may name any topic, on either cluster. Only one that is gone is given up by that, and not while it is being restored.
func (f *fault) gc() {
	var named []*topic
	if t := pick(f.r, f.topics...); f.r.IntN(4) > 0 {
		named = append(named, t)
	}
	c := pick(f.r, f.clusters...).gcCommand(pick(f.r, 0, 0, 24*time.Hour), named, nil)
	f.execute(c)
	for _, t := range named {
		if t.gone {
			t.lowerAll(nothing)
		}
	}
}

// restore may be run twice at once, run again, or cancelled.
func (f *fault) restore() {
	source, c := pick(f.r, f.topics...), pick(f.r, f.clusters...)
	to := fmt.Sprint("copy", len(f.restorations))
	if c.topics[source.name] == nil && f.r.IntN(2) == 0 {
		to = source.name
	}
	r := c.newRestoration(source, to, f.r.IntN(2) == 0)
	var second sync.WaitGroup
	if f.r.IntN(2) == 0 {
		again, delay := &fault{world: f.world, kind: f.kind, r: rand.New(rand.NewPCG(f.r.Uint64(), 4)), struck: true}, f.duration()/2
		next := pick(f.r, r.command(), r.command(), c.cancelCommand(to))
		second.Go(func() {
			time.Sleep(delay)
			f.locked(func() { again.execute(next) })
		})
	}
	f.execute(r.command())
	f.mu.Unlock()
	second.Wait()
	f.mu.Lock()
}

// stallRestore freezes one for long enough that the operator runs it again, or deletes its source.
func (f *fault) stallRestore() {
	source, d := pick(f.r, f.topics...), between(f.r, time.Minute, 3*time.Minute)
	r := pick(f.r, f.clusters...).newRestoration(source, fmt.Sprint("copy", len(f.restorations)), false)
	var stalled sync.WaitGroup
	stalled.Go(func() {
		_ = r.command().execute(func(p *process) { // The history has the error.
			copies := 1 + f.r.IntN(3)
			isCopy := func(call string) bool { return strings.HasPrefix(call, "Copy ") }
			p.traps = append(p.traps, &trap{calls: copies, counts: isCopy, spring: func(string) {
				f.begins("for %v", d)
				p.freeze()
				time.AfterFunc(d, func() { f.locked(p.thaw) })
			}})
		})
	})
	f.wait(taskInterval)
	if f.r.IntN(2) == 0 {
		f.execute(r.command())
	} else if !source.gone {
		f.begins("its source %s is deleted", source)
		source.delete()
		f.execute(source.cluster.gcCommand(0, []*topic{source}, nil))
		source.lowerAll(nothing) // What the restore has promised is checked when that ends.
	}
	f.mu.Unlock()
	stalled.Wait()
	f.mu.Lock()
}
