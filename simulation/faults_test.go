package simulation

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

// A fault is one strike of a kind. Its methods are called with the world's lock held, which lasts releases.
type fault struct {
	*world
	kind   string
	r      *rand.Rand
	c      *cluster
	struck bool
}

// The kinds of fault, with how often each is chosen.
var kinds = []struct {
	name   string
	weight int
	strike func(*fault)
}{
	{"a daemon crashes", 4, (*fault).crashDaemon},
	{"a daemon freezes", 4, (*fault).freezeDaemon},
	{"a broker is down", 3, (*fault).stopBroker},
	{"all brokers are down", 1, (*fault).stopCluster},
	{"a clean election", 3, (*fault).cleanElection},
	{"an unclean election", 4, (*fault).uncleanElection},
	{"a disk is wiped", 3, (*fault).wipe},
	{"a replica moves", 3, (*fault).move},
	{"the store is down", 1, func(f *fault) { f.during(&f.weather.down) }},
	{"store calls fail or lose their reply", 3, func(f *fault) { f.during(&f.weather.flaky) }},
	{"store calls lie", 2, func(f *fault) { f.misled = true; f.during(&f.weather.lying) }},
	{"the store lists nothing", 1, func(f *fault) { f.misled = true; f.during(&f.weather.listsNothing) }},
	{"objects are away", 3, (*fault).hideObjects},
	{"the metadata topic is offline", 1, func(f *fault) { f.during(&f.c.metadataOffline) }},
	{"writes of metadata lose their reply", 1, func(f *fault) { f.during(&f.c.metadataFlaky) }},
	{"the metadata topic loses its tail", 3, (*fault).loseTail},
	{"the metadata topic is lost", 2, (*fault).loseMetadata},
	{"a cluster loses all disks", 1, (*fault).loseCluster},
	{"a cluster with a backup loses all disks, and is restored", 4, (*fault).loseAndRestore},
	{"a broker has wrong settings", 5, (*fault).misconfigure},
	{"retention is changed, and changed back", 2, (*fault).lowerRetention},
	{"a user deletes records", 1, (*fault).deleteRecords},
	{"a topic's name is used again", 2, (*fault).useNameAgain},
	{"a topic seems deleted", 1, (*fault).seemDeleted},
	{"gc is run", 4, (*fault).gc},
	{"import is run", 2, func(f *fault) { f.execute(f.c.importCommand(false)) }},
	{"restore is run", 5, (*fault).restore},
	{"a restore stalls while it copies", 2, (*fault).stallRestore},
	{"history is erased, rekeyed or repaired", 9, (*fault).changeHistory},
	{"an object is damaged for good", 4, (*fault).damage},
	{"a topic is held", 3, (*fault).hold},
	{"a cluster is paused", 2, (*fault).pause},
}

// strike begins each fault at its time, and returns once all have ended. They come in bursts, so that they overlap.
func (w *world) strike(plan *rand.Rand) {
	var choices []int
	for i, kind := range kinds {
		choices = append(choices, slices.Repeat([]int{i}, kind.weight)...)
	}
	var faults sync.WaitGroup
	bursts := []time.Duration{between(plan, calm, storm), between(plan, calm, storm)}
	for range 5 + plan.IntN(7) {
		kind := kinds[pick(plan, choices...)]
		f := &fault{world: w, kind: kind.name, r: rand.New(rand.NewPCG(plan.Uint64(), 3)), c: w.clusters[plan.IntN(10)/9]}
		at := pick(plan, bursts...) + between(plan, 0, 45*time.Second)
		faults.Go(func() {
			time.Sleep(at)
			w.locked(func() {
				kind.strike(f)
				if f.struck {
					w.atOnce--
				}
			})
		})
	}
	for _, at := range []time.Duration{calm - time.Second, between(plan, calm, storm), pick(plan, bursts...) + between(plan, 0, 90*time.Second)} {
		faults.Go(func() {
			time.Sleep(at)
			w.locked(func() { w.clusters[0].checkBackup(at < calm) })
		})
	}
	faults.Go(func() {
		for range 4 {
			time.Sleep(storm / 3)
			for _, c := range w.clusters {
				c.metadata.Compact(false)
			}
		}
	})
	faults.Wait()
}

// begins counts the fault, which has found something to strike.
func (f *fault) begins(format string, args ...any) {
	f.say("%s: "+format, append([]any{f.kind}, args...)...)
	if f.struck {
		return
	}
	f.struck = true
	f.counts["faults: "+f.kind]++
	f.atOnce++
	f.mostAtOnce = max(f.mostAtOnce, f.atOnce)
}

func (f *fault) wait(d time.Duration) {
	f.mu.Unlock()
	time.Sleep(d)
	f.mu.Lock()
}

func (f *fault) duration() time.Duration {
	return between(f.r, 5*time.Second, pick(f.r, 30*time.Second, 150*time.Second)).Round(time.Second)
}

func (f *fault) during(counter *int) {
	d := f.duration()
	f.begins("for %v, on %s", d, f.c.name)
	*counter++
	f.wait(d)
	*counter--
}

func (f *fault) broker() *broker { return pick(f.r, f.c.brokers...) }

// leadingBroker mostly returns one that has work to do.
func (f *fault) leadingBroker() *broker {
	if p := f.partition(); p != nil && p.leader != nil && f.r.IntN(4) > 0 {
		return p.leader.broker
	}
	return f.broker()
}

func (f *fault) partition() *partition { return pick(f.r, f.c.partitions()...) }

// interrupt kills or freezes p at one of its next calls. It returns a channel that is closed once that has happened.
func (f *fault) interrupt(p *process, freezes bool, writes int) (sprung chan struct{}) {
	sprung = make(chan struct{})
	t := &trap{calls: 1 + f.r.IntN(writes), counts: isWrite, after: f.r.IntN(2) == 0}
	if f.r.IntN(3) == 0 { // Most calls only poll, and a fault at a write is the more telling.
		t.calls, t.counts = 1+f.r.IntN(10*writes), func(string) bool { return true }
	}
	d := f.duration()
	t.spring = func(call string) {
		when := map[bool]string{false: "before", true: "after"}[t.after]
		if !freezes {
			f.begins("%s is killed %s %.90s", p.name, when, call)
			p.cancel()
			close(sprung)
			return
		}
		f.begins("%s is frozen for %v %s %.90s", p.name, d, when, call)
		p.freeze()
		time.AfterFunc(d, func() { f.locked(p.thaw) })
		close(sprung)
	}
	p.traps = append(p.traps, t)
	return sprung
}

func (f *fault) interruptDaemon(freezes bool) {
	b := f.leadingBroker()
	p := b.daemon
	if !p.alive() {
		return
	}
	sprung := f.interrupt(p, freezes, 8)
	trap := p.traps[len(p.traps)-1]
	f.mu.Unlock()
	select {
	case <-sprung:
	case <-time.After(time.Minute):
	}
	f.mu.Lock()
	trap.calls = 0
	for p.thawed != nil {
		f.wait(time.Second)
	}
	if !freezes {
		f.wait(f.duration() / 4)
		b.startDaemon()
	}
}

func (f *fault) crashDaemon()  { f.interruptDaemon(false) }
func (f *fault) freezeDaemon() { f.interruptDaemon(true) }

// down keeps brokers down for d, and calls meanwhile just before they start again.
func (f *fault) down(d time.Duration, meanwhile func(), brokers ...*broker) {
	for _, b := range brokers {
		b.stopped++
		if b.stopped == 1 {
			b.shutDown()
		}
	}
	f.wait(d)
	if meanwhile != nil {
		meanwhile()
	}
	for _, b := range brokers {
		b.stopped--
		if b.stopped == 0 {
			b.start()
		}
	}
}

func (f *fault) stopBroker() {
	b, d := f.leadingBroker(), f.duration()
	f.begins("%s, for %v", b, d)
	f.down(d, nil, b)
}

func (f *fault) stopCluster() {
	d := f.duration()
	f.begins("of %s, for %v", f.c.name, d)
	f.down(d, nil, f.c.brokers...)
}

func (f *fault) cleanElection() {
	if p := f.partition(); p != nil {
		f.preferLeader(p, pick(f.r, p.inSync...))
		f.wait(taskInterval)
	}
}

func (f *fault) preferLeader(p *partition, l *localLog) {
	if l != nil && l != p.leader && l.broker.up() && slices.Contains(p.inSync, l) && !p.topic.gone {
		f.begins("%s becomes the leader of %s", l.broker, p)
		p.elect(l)
	}
}

// uncleanElection cuts a follower off, and then elects it. The old leader may come back in the same way.
func (f *fault) uncleanElection() {
	p := f.partition()
	if p == nil || p.leader == nil || len(p.replicas) < 2 {
		return
	}
	next := pick(f.r, slices.DeleteFunc(slices.Clone(p.replicas), func(l *localLog) bool { return l == p.leader })...)
	for range 1 + f.r.IntN(2) {
		f.begins("%s is cut off", next.broker)
		next.broker.cutOff++
		for _, l := range next.broker.logs() {
			if l.p.leader != l {
				l.p.dropFromSync(l)
			}
		}
		f.wait(f.duration()/2 + taskInterval)
		next.broker.cutOff--
		old := p.leader
		if p.topic.gone || old == nil || old == next || !next.broker.up() || p.replicaOn(next.broker) != next {
			return
		}
		f.begins("%s, whose log ends at %d, leads %s in place of %s, at %d", next.broker, next.end(), p, old.broker, old.end())
		p.elect(next)
		next = old
	}
}

// wipe spares the last replica in sync: then Kafka has lost the records itself.
func (f *fault) wipe() {
	b := f.broker()
	f.begins("%s", b)
	f.down(f.duration()/4, func() {
		for _, l := range b.logs() {
			if !slices.Contains(l.p.inSync, l) {
				l.remove()
				l.restartAt(0, 0, nil)
			}
		}
	}, b)
	f.thenLeads(b, f.partition())
}

// thenLeads hands the leadership to a replica that has just been rebuilt, after a restart of its broker or not.
func (f *fault) thenLeads(b *broker, p *partition) {
	f.wait(between(f.r, produceInterval, 3*produceInterval))
	if f.r.IntN(2) == 0 {
		f.begins("%s restarts", b)
		f.down(time.Second, nil, b)
	}
	f.wait(f.duration() / 3)
	if p != nil {
		f.preferLeader(p, p.replicaOn(b))
	}
}

func (f *fault) move() {
	p, b := f.partition(), f.broker()
	if p == nil || p.replicaOn(b) != nil {
		return
	}
	brokers := []*broker{b}
	for _, l := range p.replicas[1:] {
		brokers = append(brokers, l.broker)
	}
	f.begins("%s goes to %v", p, brokers)
	p.reassign(brokers)
	f.thenLeads(b, p)
}

func (f *fault) hideObjects() {
	suffix, percent, d := pick(f.r, "", "", ".indexes", "manifest", ".log"), pick(f.r, 10, 50, 100), f.duration()
	var hidden []string
	for _, key := range slices.Sorted(maps.Keys(f.stores[rightBucket].TopicObjects())) {
		if strings.HasSuffix(key, suffix) && f.r.IntN(100) < percent {
			hidden = append(hidden, key)
			f.weather.away[key]++
		}
	}
	for _, c := range f.clusters {
		for _, p := range c.partitions() {
			p.noteWasAway = p.noteWasAway || slices.Contains(hidden, p.noteKey())
			p.manifestsWereAway = p.manifestsWereAway || p.hasAllManifestsIn(hidden)
		}
	}
	f.misled = true
	f.begins("%d%% of *%s, for %v", percent, suffix, d)
	f.wait(d)
	for _, key := range hidden {
		f.weather.away[key]--
	}
}

// loseTail does so under running daemons, or while none runs.
func (f *fault) loseTail() {
	shard, records := f.r.IntN(metadataShards), 1+f.r.IntN(pick(f.r, 3, 20))
	cut := func() {
		f.begins("%d records of partition %d, on %s", records, shard, f.c.name)
		f.misled = true
		f.c.disturbRestores()
		f.c.metadata.CutTailOf(shard, records)
		f.c.lostMetadata = true
	}
	if f.r.IntN(2) == 0 {
		cut()
	} else {
		f.begins("all brokers of %s stop", f.c.name)
		f.down(f.duration()/4, cut, f.c.brokers...)
	}
	f.importSoon()
}

func (f *fault) loseMetadata() {
	f.begins("on %s", f.c.name)
	f.misled = true
	f.c.disturbRestores()
	f.c.metadata.Recreate()
	f.c.lostMetadata = true
	f.importSoon()
}

// disturbRestores is for a loss that takes their holds. A restore's last attempt then says nothing of the ones before.
func (c *cluster) disturbRestores() {
	for _, t := range c.topics {
		t.disturbed = t.disturbed || t.restoring
	}
}

func (f *fault) importSoon() {
	f.wait(f.duration())
	if f.r.IntN(2) == 0 {
		f.execute(f.c.importCommand(false))
	}
}

// loseCluster formats the brokers again, with the same cluster id.
func (f *fault) loseCluster() {
	f.begins("%s", f.c.name)
	f.misled = true
	f.down(f.duration()/4, func() {
		for _, t := range f.c.topics {
			t.remove(restorable)
		}
		f.c.metadata.Recreate()
	}, f.c.brokers...)
	f.wait(taskInterval)
}

func (f *fault) misconfigure() {
	mistakes := []mistake{otherPrefix, otherBucket}
	if !f.c.offload {
		mistakes = append(mistakes, withoutTiering, withoutTiering)
	}
	if f.encrypts {
		mistakes = append(mistakes, otherKeyRing, otherKeyRing)
	}
	b, m, d := f.broker(), pick(f.r, mistakes...), f.duration()
	if slices.ContainsFunc(f.c.brokers, func(b *broker) bool { return b.mistake != noMistake }) {
		return
	}
	f.begins("%s restarts with %s, for %v", b, m, d)
	f.c.usedWrongStore = f.c.usedWrongStore || m == otherPrefix || m == otherBucket
	f.down(time.Second, func() { b.mistake = m }, b)
	f.wait(taskInterval)
	if p := f.partition(); p != nil {
		f.preferLeader(p, p.replicaOn(b))
	}
	f.wait(d)
	f.down(time.Second, func() { b.mistake = noMistake }, b)
}

func (f *fault) lowerRetention() {
	p, d := f.partition(), f.duration()
	if p == nil || !f.c.grace || p.topic.slipped || p.topic.restoring {
		return
	}
	t, before := p.topic, p.topic.settings["retention.ms"]
	f.begins("%s has retention.ms=20000 for %v", t, d)
	t.slipped, t.settings["retention.ms"] = true, "20000"
	t.ageRecords()
	f.wait(d)
	t.settings["retention.ms"] = before
}

func (f *fault) deleteRecords() {
	if p := f.partition(); p != nil && p.leader != nil && !p.topic.restoring {
		offset := f.r.Int64N(p.leader.end() + 1)
		f.begins("%s, before offset %d", p, offset)
		p.leader.deleteRecords(offset)
		f.wait(taskInterval)
	}
}

func (f *fault) useNameAgain() {
	p := f.partition()
	if p == nil {
		return
	}
	f.begins("%s is deleted", p.topic)
	p.topic.delete()
	f.wait(between(f.r, 0, f.duration()))
	if f.c.topics[p.topic.name] == nil {
		f.c.createTiered(p.topic.name, f.r)
	}
}

// seemDeleted stays under the minute after which tierd believes every broker.
func (f *fault) seemDeleted() {
	p := f.partition()
	if p == nil || p.topic.seemedDeleted {
		return
	}
	f.begins("%s", p.topic)
	p.topic.seemedDeleted = true
	f.c.metadata.SetGone(p.id.TopicID, true)
	f.wait(between(f.r, 10*time.Second, 45*time.Second))
	f.c.metadata.SetGone(p.id.TopicID, p.topic.gone)
}
