package simulation

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/status"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// settle is long enough for a daemon to notice anything, and for a broker's tasks to act on it.
const settle = 70 * time.Second

// heal is called once the faults have ended. An operator does what status and the manual say, and no more.
func (w *world) heal() {
	w.locked(func() {
		w.checkHolds()
		w.say("all is healed")
		w.producing = false
		for _, t := range w.topics {
			t.ageRecords()
			t.disturbed = t.disturbed || (t.restoring && t.retention() >= 0)
			t.settings["retention.ms"] = "-1" // So what is owed stands still while it is checked.
		}
		for _, c := range w.clusters {
			for _, b := range c.brokers {
				if w.encrypts { // Nobody throws away a key that may have been used.
					b.bothKeys = true
					b.shutDown()
					b.start()
				}
				b.startDaemon()
			}
		}
	})
	time.Sleep(settle / 2)
	w.mend()
	w.repairAll()
	w.liftHolds()
	var cancelled bool
	for _, r := range slices.Clone(w.restorations) {
		cancelled = r.finish() || cancelled
	}
	time.Sleep(3 * taskInterval)
	if cancelled { // A topic that it has left may need an import.
		w.mend()
		time.Sleep(taskInterval)
	}
}

func (w *world) mend() {
	for round := 0; !w.failed(); round++ {
		var troubles []string
		for _, c := range w.clusters {
			troubles = append(troubles, c.mend(round)...)
		}
		if troubles == nil {
			break
		}
		if round == 7 {
			w.locked(func() { w.fail("the manual does not mend this: %s", strings.Join(troubles, "; ")) })
			return
		}
		time.Sleep(settle / 2)
	}
}

// mend returns what `tierd status` refuses, on any broker, and acts on it.
func (c *cluster) mend(round int) (troubles []string) {
	var store, metadata bool
	if c.mayBePaused {
		if err := c.resumeCommand().execute(nil); err != nil {
			troubles = append(troubles, err.Error())
		}
	}
	var shortEpochs, missing []segment.Partition
	err := command{cluster: c, line: "status", run: func(ctx context.Context, e *env.Env) error {
		if err := e.Metadata.CheckStore(ctx); err != nil {
			store = rlmm.IsStoreRefusal(err)
			return err
		}
		for _, b := range c.brokers {
			broker := e.Broker()
			broker.ID = b.id
			snapshot, err := broker.Snapshot(ctx, e.Metadata)
			if err != nil {
				return err
			}
			broker.FindRefusals(ctx, e.Metadata, snapshot)
			report := status.NewReport(snapshot, status.Conditions{})
			for _, p := range report.Partitions {
				if p.Refusal == nil {
					continue
				}
				troubles = append(troubles, fmt.Sprintf("%s: %v", p.ID, p.Refusal))
				if strings.Contains(p.Refusal.Error(), "#a-leader-without-its-epochs") {
					shortEpochs = append(shortEpochs, p.ID)
				} else {
					metadata = true
				}
				if strings.Contains(p.Refusal.Error(), "kafka-delete-records") && round > 3 {
					missing = append(missing, p.ID)
				}
			}
		}
		return nil
	}}.execute(nil)
	if err != nil {
		troubles = append(troubles, err.Error())
	}
	if store && round > 1 { // The brokers settle most of these among themselves.
		c.mendStore(round > 2)
	}
	if metadata {
		c.mendMetadata(round)
	}
	c.w.locked(func() {
		for _, id := range shortEpochs {
			c.topics[id.Topic].partitions[id.Index].mendEpochs()
		}
		for _, id := range missing { // This lowers no debt, so the check finds what it costs.
			l := c.topics[id.Topic].partitions[id.Index].leader
			c.w.say("the operator gives up the records of %s before offset %d", l.p, l.localStart())
			_ = l.trim(l.localStart())
		}
	})
	return troubles
}

var damagedObject = regexp.MustCompile(`^(\S+)\.(log|indexes): .*delete this segment's manifest`)

// mendMetadata does more in each round. The next shows whether it has helped.
func (c *cluster) mendMetadata(round int) {
	err := c.importCommand(false).execute(nil)
	if err == nil || round == 0 {
		return
	}
	c.mendStore(false)
	if match := damagedObject.FindStringSubmatch(err.Error()); match != nil {
		c.w.locked(func() { c.w.say("the operator deletes the manifest of %s", match[1]) })
		must(c.w.t, c.w.stores[rightBucket].Delete(c.w.ctx, []string{match[1] + ".rsm-manifest"}))
	}
	_ = c.importCommand(round > 1).execute(nil)
}

// mendStore copies what a broker has put in the wrong place to the right one.
func (c *cluster) mendStore(binds bool) {
	w := c.w
	w.locked(func() { w.say("the operator copies the objects from the wrong prefix and bucket") })
	right := w.stores[rightBucket]
	existing := right.Objects()
	for bucket, prefix := range map[string]string{rightBucket: wrongPrefix, wrongBucket: rightPrefix} {
		for key, data := range w.stores[bucket].TopicObjects() {
			if rest, ok := strings.CutPrefix(key, prefix); ok && existing[rightPrefix+rest] == nil && !strings.HasPrefix(rest, "tierd-") {
				right.Set(rightPrefix+rest, data)
			}
		}
	}
	if binds {
		_ = command{cluster: c, line: "bind --apply", run: func(ctx context.Context, e *env.Env) error { return e.Metadata.Bind(ctx) }}.execute(nil)
	}
}

// mendEpochs stops the leader, writes the epochs of the stored segments into its checkpoint, and starts it.
func (p *partition) mendEpochs() {
	l := p.leader
	p.w().say("the operator mends the epochs of %s on %s", p, l.broker)
	l.epochs = nil
	for _, r := range l.last.lineage()[min(l.start, l.end()):] {
		if len(l.epochs) == 0 || l.epochs[len(l.epochs)-1].Epoch != r.epoch {
			l.epochs = append(l.epochs, segment.Epoch{Epoch: r.epoch, Start: r.offset})
		}
	}
	p.elect(l)
}

// finish runs a restore again that has not ended, and else gives it up.
func (r *restoration) finish() (gaveUp bool) {
	w, c, name := r.cluster.w, r.cluster, r.request.To
	var held bool
	isHeld := command{cluster: c, line: "status", run: func(ctx context.Context, e *env.Env) error {
		holds, err := e.Metadata.RestoreLocks(ctx)
		_, held = holds[name]
		return err
	}}
	if isHeld.execute(nil) != nil || !held || r.command().execute(nil) == nil {
		return false
	}
	if c.cancelCommand(name).execute(nil) == nil {
		return true
	}
	w.locked(func() {
		if t := c.topics[name]; t != nil && t.restoring {
			w.say("the operator deletes %s", t)
			t.delete()
		}
	})
	_ = c.cancelCommand(name).execute(nil) // A hold that stays shows as garbage, or as records that cannot be read.
	return true
}
