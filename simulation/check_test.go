package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/command/gc"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/segment"
)

// check reads all that is owed, lets every grace pass, collects the garbage, and reads again.
func (w *world) check() {
	w.checkBackupAtRest()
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
	w.checkBackupAtRest()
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
				if owed.erased {
					w.counts["records that had to be erased at the end"]++
				}
				if owed.erased && served[owed] && owed.offset < p.leader.localStart() {
					w.fail("%s: offset %d was erased, and is served", p, owed.offset)
				}
				if owed.debt > nothing && !served[owed] && !p.isExcused(owed) {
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
	if t.cluster.usedWrongStore { // A cluster with no finished segment takes any store, so some may lie there.
		w.locked(func() { w.misled = true })
		t.cluster.mendStore(false)
	}
	err := r.command().execute(nil)
	for t.damaged && w.givesUpSegment(err) {
		err = r.command().execute(nil)
	}
	time.Sleep(taskInterval)
	w.locked(func() {
		if err != nil {
			w.fail("%s no longer serves offset %d, and cannot be restored: %v", t, missing[0].offset, err)
			return
		}
		restored := w.clusters[1].topics[r.request.To]
		served := restored.read()
		for i, p := range t.partitions {
			var copies []*record
			if i < len(restored.partitions) { // With no note, a restore ends with the last partition that has a segment.
				copies = restored.partitions[i].last.lineage()
			}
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
		gc := c.gcCommand(24*time.Hour, named, func(h gc.Tally) {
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
		gc.run = func(_ context.Context, e *env.Env) error {
			summaries, _ := e.Metadata.Summaries() // With none, all shows as garbage.
			for _, t := range named {
				for _, p := range t.partitions {
					inGrace := c.grace && time.Since(summaries[p.id].Deleted) < time.Hour
					inUse[p.noteKey()] = w.clusters[0].id == w.clusters[1].id
					if inGrace { // Its deletion was only proven after the eight days.
						spared[fmt.Sprintf("%s-%s", t.name, t.id)] = true
					}
				}
				for i := 0; !t.gone && i < len(t.partitions); i++ {
					copies, _ := e.Metadata.Copies(t.partitions[i].id)
					inUse[t.partitions[i].noteKey()] = true
					for _, m := range copies {
						inUse[e.Bucket.Name(m)] = m.State == segment.CopyFinished || m.State == segment.CopyStarted || time.Since(time.UnixMilli(m.EventTime)) < time.Hour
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
			if page, ok := strings.CutPrefix(key, rightPrefix+"tierd-index/v1/"); ok {
				// A page of an index may stay for as long as its partition's descriptor may.
				folder, _, _ = strings.Cut(page, "/")
				stem = rightPrefix + "tierd-topics/" + path.Dir(page) + ".json"
			}
			isOurs := strings.HasPrefix(key, rightPrefix) && folder != "tierd-probe" && folder != "tierd-backup"
			if isOurs && !inUse[key] && !inUse[stem] && !spared[folder] {
				w.fail("garbage is left: %s", key)
			}
		}
	})
}
