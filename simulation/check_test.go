package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/audit"
	"github.com/tierd/tierd/internal/site"
	"github.com/tierd/tierd/internal/survey"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// settle is long enough for a daemon to notice anything, and for a broker's tasks to act on it.
const settle = 70 * time.Second

// heal is called once the faults have ended. An operator does what status and the manual say, and no more.
func (w *world) heal() {
	w.locked(func() {
		w.say("all is healed")
		w.producing = false
		for _, t := range w.topics {
			t.ageRecords()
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
	for round := 0; ; round++ {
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
	for _, r := range slices.Clone(w.restorations) {
		r.finish()
	}
	time.Sleep(3 * taskInterval)
}

// mend returns what `tierd status` refuses, on any broker, and acts on it.
func (c *cluster) mend(round int) (troubles []string) {
	var store, metadata bool
	var shortEpochs, missing []segment.Partition
	err := command{cluster: c, line: "status", run: func(ctx context.Context, s *site.Site) error {
		if err := s.Metadata.CheckStore(ctx); err != nil {
			store = rlmm.IsStoreRefusal(err)
			return err
		}
		for _, b := range c.brokers {
			report, err := survey.Surveyor{Broker: b.id, Offload: c.offload, Admin: s.Admin, Metadata: s.Metadata}.Take(ctx, nil)
			if err != nil {
				return err
			}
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
		_ = command{cluster: c, line: "bind --apply", run: func(ctx context.Context, s *site.Site) error { return s.Metadata.Bind(ctx) }}.execute(nil)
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
func (r *restoration) finish() {
	w, c, name := r.cluster.w, r.cluster, r.request.To
	var held bool
	isHeld := command{cluster: c, line: "status", run: func(ctx context.Context, s *site.Site) error {
		holds, err := s.Metadata.Holds(ctx, true)
		_, held = holds[name]
		return err
	}}
	if isHeld.execute(nil) != nil || !held || r.command().execute(nil) == nil {
		return
	}
	if c.cancelCommand(name).execute(nil) == nil {
		return
	}
	w.locked(func() {
		if t := c.topics[name]; t != nil && t.restoring {
			w.say("the operator deletes %s", t)
			t.delete()
		}
	})
	_ = c.cancelCommand(name).execute(nil) // A hold that stays shows as garbage, or as records that cannot be read.
}

// check reads all that is owed, lets every grace pass, collects the garbage, and reads again.
func (w *world) check() {
	var topics []*topic
	w.locked(func() { topics = slices.Clone(w.topics) })
	for _, t := range topics {
		if w.failed() {
			return
		}
		w.checkTopic(t)
	}
	w.locked(func() {
		w.say("eight days pass")
		for _, c := range w.clusters {
			for _, b := range c.brokers {
				b.shutDown()
			}
		}
	})
	w.pause(8 * 24 * time.Hour)
	w.locked(func() {
		for _, c := range w.clusters {
			for _, b := range c.brokers {
				b.start()
			}
		}
	})
	time.Sleep(settle + taskInterval)
	w.checkGarbage()
	for _, t := range topics {
		if !t.gone && !w.failed() {
			w.locked(func() { t.read() })
		}
	}
}

func (w *world) failed() (failed bool) {
	w.locked(func() { failed = w.failures != nil })
	return failed
}

// read reads each partition to its end. It returns the records that were served.
func (t *topic) read() (served map[*record]bool) {
	w := t.cluster.w
	served = map[*record]bool{}
	for _, p := range t.partitions {
		if p.leader == nil {
			w.fail("%s has no leader", p)
			continue
		}
		clear(p.lastServed)
		log := p.last.lineage()
		for offset := int64(0); offset < int64(len(log)); {
			if offset >= p.leader.localStart() {
				served[log[offset]] = true
				offset++
				continue
			}
			var next int64
			var err error
			for range 3 {
				if next, err = p.readOld(offset); err == nil || errors.Is(err, errOutOfRange) || log[offset].debt != readable {
					break
				}
			}
			if next == offset {
				p.denied(log[offset], fmt.Sprintf("cannot be read at the end: %v", err))
				offset++
			}
			for ; offset < next; offset++ {
				served[log[offset]] = p.lastServed[log[offset]]
			}
		}
	}
	return served
}

// checkTopic restores a topic if it no longer serves all that is owed.
func (w *world) checkTopic(t *topic) {
	var missing []*record
	var r *restoration
	w.locked(func() {
		var served map[*record]bool
		if !t.gone {
			served = t.read()
		}
		for _, p := range t.partitions {
			for _, owed := range p.records {
				if owed.debt > nothing {
					w.counts["records that were owed at the end"]++
				}
				if owed.debt > nothing && !served[owed] {
					missing = append(missing, owed)
				}
			}
		}
		if missing != nil {
			r = w.clusters[1].newRestoration(t, fmt.Sprint("check", len(w.restorations)), true)
		}
	})
	if missing == nil || w.failed() {
		return
	}
	if t.gone && t.cluster.usedWrongStore { // No daemon is left to say that some of it lies elsewhere.
		t.cluster.mendStore(false)
	}
	err := r.command().execute(nil)
	time.Sleep(taskInterval)
	w.locked(func() {
		if err != nil {
			w.fail("%s no longer serves offset %d, and cannot be restored: %v", t, missing[0].offset, err)
			return
		}
		restored := w.clusters[1].topics[r.request.To]
		served := restored.read()
		for i, p := range t.partitions {
			copies := restored.partitions[i].last.lineage()
			for _, owed := range p.records {
				if !slices.Contains(missing, owed) {
					continue
				}
				w.counts["of those, the ones that a restore had to bring back"]++
				if owed.offset >= int64(len(copies)) || !served[copies[owed.offset]] {
					w.fail("%s: offset %d is lost", p, owed.offset)
				} else if owed.serial != 0 && copies[owed.offset].serial != owed.serial {
					w.fail("%s: offset %d is restored as another record", p, owed.offset)
				}
			}
			p.checkNothingUndone(copies)
		}
	})
}

// checkNothingUndone is for the restore of a topic that runs, whose notes are current.
func (p *partition) checkNothingUndone(copies []*record) {
	if p.topic.gone {
		return
	}
	log := p.last.lineage()
	for _, c := range copies {
		if c.serial == 0 || c.offset < p.leader.start {
			continue
		}
		if c.offset >= int64(len(log)) || (log[c.offset].serial != 0 && log[c.offset].serial != c.serial) {
			p.w().fail("%s: offset %d is restored as a record that an election has undone", p, c.offset)
		}
	}
}

// checkGarbage has gc remove the topics that are gone, and then allows only finished segments, notes and the lives' objects.
func (w *world) checkGarbage() {
	var topics []*topic
	w.locked(func() { topics = slices.Clone(w.topics) })
	inUse, spared := map[string]bool{}, map[string]bool{}
	for _, c := range w.clusters {
		named := slices.DeleteFunc(slices.Clone(topics), func(t *topic) bool { return t.cluster != c })
		gc := c.gcCommand(24*time.Hour, named, func(h audit.Heap) {
			// A running cluster with the same id may be the one that has lost its metadata topic, so gc rightly keeps that life's topics.
			twinRuns := w.clusters[0].id == w.clusters[1].id && strings.HasPrefix(h.Reason, "its cluster")
			// It also keeps the segments that a daemon did not see when it began to tier their partition anew.
			overlooked := c.offload && w.misled && strings.HasPrefix(h.Reason, "unknown to the metadata")
			if twinRuns || overlooked {
				spared[fmt.Sprintf("%s-%s", h.Topic, h.TopicID)] = true
			}
		})
		_ = gc.execute(nil) // What it leaves is found below.
		gc.line = "ls"
		gc.run = func(_ context.Context, s *site.Site) error {
			summaries, _ := s.Metadata.Summaries() // With none, all shows as garbage.
			for _, t := range named {
				for _, p := range t.partitions {
					inGrace := c.grace && time.Since(summaries[p.id].Deleted) < time.Hour
					inUse[p.noteKey()] = inGrace || w.clusters[0].id == w.clusters[1].id
				}
				for i := 0; !t.gone && i < len(t.partitions); i++ {
					copies, _ := s.Metadata.Copies(t.partitions[i].id)
					inUse[t.partitions[i].noteKey()] = true
					for _, m := range copies {
						inUse[s.Bucket.Name(m)] = m.State == segment.CopyFinished || m.State == segment.CopyStarted || time.Since(time.UnixMilli(m.EventTime)) < time.Hour
					}
				}
			}
			return nil
		}
		_ = gc.execute(nil)
	}
	w.locked(func() {
		objects := w.stores[rightBucket].TopicObjects()
		for _, key := range slices.Sorted(maps.Keys(objects)) {
			stem := key[:max(0, strings.LastIndex(key, "."))]
			folder, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, rightPrefix), "tierd-topics/"), "/")
			isOurs := strings.HasPrefix(key, rightPrefix) && folder != "tierd-probe"
			if isOurs && !inUse[key] && !inUse[stem] && !spared[folder] {
				w.fail("garbage is left: %s", key)
			}
		}
	})
}
