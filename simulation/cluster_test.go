package simulation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/segment"
)

const (
	produceInterval = 5 * time.Second
	metadataShards  = 2
)

// A cluster is the model of Kafka's controller and brokers. Its methods are called with the world's lock held.
type cluster struct {
	w        *world
	name, id string
	offload  bool
	grace    bool // it has a delete.grace.ms
	backup   bool
	brokers  []*broker
	topics   map[string]*topic

	metadata                                *fake.Log
	metadataOffline, metadataFlaky          int
	lostMetadata, usedWrongStore, lostAnEnd bool
	mayBePaused                             bool
}

type topic struct {
	cluster    *cluster
	name       string
	id         segment.UUID
	settings   map[string]string
	partitions []*partition

	gone          bool // deleted, or lost with its cluster
	slipped       bool // its retention has been too low by mistake
	seemedDeleted bool

	erasedKeys         map[string]bool // those whose erasure has been begun
	held               map[string]bool // the keys of the objects that a hold must keep
	mayBeHeld, damaged bool

	source    *topic // that it is restored from
	restoring bool   // its restore has not ended
	disturbed bool   // its restore has lost its hold, or its retention has been at work before that ended
}

type partition struct {
	topic             *topic
	id                segment.Partition
	replicas          []*localLog
	inSync            []*localLog
	leader            *localLog // nil while it has none
	epoch             int32
	last              *record   // of the last leader's log
	records           []*record // all that were ever acknowledged
	lastServed        map[*record]bool
	noteWasAway       bool
	manifestsWereAway bool  // all at once
	hadBareLeader     bool  // one with no plugin
	droppedUncopied   bool  // by a leader with no plugin
	position          int64 // of a group that reads it
}

func (p *partition) w() *world { return p.topic.cluster.w }

func (p *partition) String() string { return fmt.Sprintf("%s-%d", p.topic, p.id.Index) }

func (p *partition) noteKey() string {
	return fmt.Sprintf("%stierd-topics/%s-%s/%d.json", rightPrefix, p.id.Topic, p.id.TopicID, p.id.Index)
}

// hasAllManifestsIn reports whether p has a manifest, and none that is not among keys.
func (p *partition) hasAllManifestsIn(keys []string) (hasOne bool) {
	folder := fmt.Sprintf("%s%s-%s/%d/", rightPrefix, p.id.Topic, p.id.TopicID, p.id.Index)
	for key := range p.w().stores[rightBucket].TopicObjects() {
		if strings.HasPrefix(key, folder) && strings.HasSuffix(key, "manifest") {
			if !slices.Contains(keys, key) {
				return false
			}
			hasOne = true
		}
	}
	return hasOne
}

func (t *topic) String() string { return fmt.Sprintf("%s/%s(%.4s)", t.cluster.name, t.name, t.id) }

func (t *topic) retention() int64 {
	ms, _ := strconv.ParseInt(t.settings["retention.ms"], 10, 64) // Every topic sets it.
	return ms
}

func (w *world) newCluster(name, id string, brokers int, plan *rand.Rand) *cluster {
	c := &cluster{w: w, name: name, id: id, offload: plan.IntN(3) == 0, grace: plan.IntN(2) == 0, topics: map[string]*topic{}}
	c.backup = len(w.clusters) == 0 && plan.IntN(3) == 0
	c.metadata = fake.NewClusterLog(id, metadataShards)
	for range len(w.clusters) * 100 {
		c.metadata.Recreate() // So its topic's id differs from that of a cluster with the same id.
	}
	for id := range int32(brokers) {
		c.brokers = append(c.brokers, &broker{cluster: c, id: id + 1, dir: w.t.TempDir()})
	}
	w.clusters = append(w.clusters, c)
	w.say("cluster %s has the id %q, offload=%t, grace=%t, backup=%t, encryption=%t", name, id, c.offload, c.grace, c.backup, w.encrypts)
	for _, b := range c.brokers {
		b.start()
	}
	return c
}

func (c *cluster) partitions() (all []*partition) {
	for _, name := range slices.Sorted(maps.Keys(c.topics)) {
		all = append(all, c.topics[name].partitions...)
	}
	return all
}

func (c *cluster) createTiered(name string, r *rand.Rand) {
	settings := map[string]string{"retention.ms": pick(r, "-1", "-1", "150000"), "local.retention.ms": "1000"}
	if !c.offload {
		settings["remote.storage.enable"] = "true"
	}
	var assignment [][]*broker
	for range 1 + r.IntN(4)/3 {
		brokers := slices.Clone(c.brokers)
		r.Shuffle(len(brokers), func(i, j int) { brokers[i], brokers[j] = brokers[j], brokers[i] })
		assignment = append(assignment, brokers[:min(len(brokers), pick(r, 1, 2, 2, 3, 3))])
	}
	c.create(name, assignment, settings, nil)
}

func (c *cluster) create(name string, assignment [][]*broker, settings map[string]string, source *topic) *topic {
	t := &topic{cluster: c, name: name, id: c.w.newID(), settings: settings, source: source, erasedKeys: map[string]bool{}, held: map[string]bool{}}
	c.topics[name] = t
	c.w.topics = append(c.w.topics, t)
	for index, brokers := range assignment {
		p := &partition{topic: t, id: segment.Partition{TopicID: t.id, Topic: name, Index: int32(index)}, epoch: -1, lastServed: map[*record]bool{}}
		t.partitions = append(t.partitions, p)
		for _, b := range brokers {
			p.replicas = append(p.replicas, newLocalLog(p, b))
		}
		p.inSync = slices.Clone(p.replicas)
		p.replicas[0].adoptSeed()
		p.electInSync()
	}
	c.w.say("%s is created on %v, with retention.ms=%d", t, assignment, t.retention())
	return t
}

// adoptSeed takes over a folder that a restore has put there. Its records before the disk's are only known once they are read.
func (l *localLog) adoptSeed() {
	files, _ := filepath.Glob(l.folder() + "/*.log") // Mostly there is none.
	if files == nil || !l.broker.up() {
		return
	}
	baseOf := func(file string) int64 {
		base, _ := strconv.ParseInt(strings.TrimSuffix(filepath.Base(file), ".log"), 10, 64)
		return base
	}
	local, next := baseOf(files[0]), baseOf(files[len(files)-1])
	onDisk := map[int64][]byte{}
	for _, file := range files {
		data, _ := os.ReadFile(file)
		for len(data) > 0 {
			b, err := segment.ParseBatch(data)
			must(l.p.w().t, err)
			onDisk[b.FirstOffset], data = data[:b.Size], data[b.Size:]
		}
	}
	l.segments[0].base = local
	for offset := range next {
		r := &record{offset: offset, previous: l.last, entrusted: offset < local, absent: true, batch: onDisk[offset]}
		l.last, l.p.records = r, append(l.p.records, r)
		if len(r.batch) > segment.BatchHeaderSize {
			b, _ := segment.ParseBatch(r.batch)
			r.timestamp = b.MaxTimestamp
			l.p.matches(r, serialOf(r.batch))
		}
		if offset >= local {
			l.segments[0].records = append(l.segments[0].records, r)
		}
	}
	if local < next {
		l.segments = append(l.segments, &localSegment{base: next})
		l.p.w().counts["tails that a restore has put on a disk"]++
	}
	l.p.last = l.last
	checkpoint, _ := os.ReadFile(l.folder() + "/" + checkpointFile)
	l.epochs, _ = segment.ParseCheckpoint(checkpoint)
	if l.broker.cluster.offload {
		l.raiseStart(local)
	}
}

// remove is for a topic that is deleted, or lost with all disks.
func (t *topic) remove(owed debt) {
	t.gone = true
	t.lowerAll(owed)
	delete(t.cluster.topics, t.name)
	t.cluster.metadata.SetGone(t.id, true)
	for _, p := range t.partitions {
		for _, l := range p.replicas {
			l.remove()
		}
		p.leader = nil
	}
}

func (t *topic) delete() {
	for _, p := range t.partitions {
		if l := p.leader; l != nil && l.broker.hasPlugin() {
			shim := l.broker.shim
			t.cluster.w.running.Go(func() { shim.deleteAll(p.id) })
		}
	}
	t.remove(t.cluster.graceDebt())
}

func (p *partition) elect(l *localLog) {
	p.leader = l
	p.epoch++
	p.hadBareLeader = p.hadBareLeader || !l.broker.hasPlugin()
	if !slices.Contains(p.inSync, l) {
		p.inSync = []*localLog{l}
		p.undo(l.last)
	}
	p.last = l.last
	// A broker that has begun its log anew raises the log start by itself.
	if !p.topic.cluster.offload {
		l.lowerBefore(l.start, restorable)
	}
	l.assign(segment.Epoch{Epoch: p.epoch, Start: l.end()})
	l.copyTask, l.rebuildsIn = copyTask{}, -1
	l.flush()
	p.w().trace("%s is led by %s in epoch %d, from %d (%d on disk) to %d, with %v", p, l.broker, p.epoch, l.start, l.localStart(), l.end(), l.epochs)
}

func (p *partition) electInSync() {
	for _, l := range p.inSync {
		if p.leader == nil && l.broker.up() {
			p.elect(l)
		}
	}
}

// dropFromSync leaves the last replica in the set, as the controller does.
func (p *partition) dropFromSync(l *localLog) {
	if len(p.inSync) > 1 {
		p.inSync = slices.DeleteFunc(p.inSync, func(other *localLog) bool { return other == l })
	}
	if p.leader == l {
		p.leader = nil
		p.electInSync()
	}
}

// reassign adds the new replicas. The others go once those are in sync.
func (p *partition) reassign(brokers []*broker) {
	for _, b := range brokers {
		if p.replicaOn(b) == nil {
			p.replicas = append(p.replicas, newLocalLog(p, b))
		}
	}
	w := p.w()
	w.running.Go(func() {
		for moved := false; !moved && w.sleep(w.ctx, produceInterval); {
			w.locked(func() { moved = p.topic.gone || p.finishMove(brokers) })
		}
	})
}

func (p *partition) finishMove(brokers []*broker) (over bool) {
	for _, b := range brokers {
		if p.replicaOn(b) == nil {
			return true // A later move has taken its place.
		}
		if !slices.Contains(p.inSync, p.replicaOn(b)) {
			return false
		}
	}
	p.replicas = slices.DeleteFunc(p.replicas, func(l *localLog) bool {
		leaves := !slices.Contains(brokers, l.broker)
		if leaves {
			p.dropFromSync(l)
			l.remove()
		}
		return leaves
	})
	return true
}

func (p *partition) replicaOn(b *broker) *localLog {
	for _, l := range p.replicas {
		if l.broker == b {
			return l
		}
	}
	return nil
}

// produce writes to every partition with acks=all, and lets the brokers apply retention to their disks.
func (w *world) produce() {
	for wait := produceInterval; w.sleep(w.ctx, wait); {
		w.locked(func() {
			wait, w.paused = max(produceInterval, w.paused), 0
			for _, t := range w.topics {
				if !t.gone {
					t.ageRecords()
				}
			}
			for _, c := range w.clusters {
				for _, p := range c.partitions() {
					p.step()
				}
			}
		})
	}
}

func (p *partition) step() {
	w := p.w()
	if p.leader == nil {
		return
	}
	// Clients stay away from a topic until its restore has ended.
	for n := w.random.IntN(4); n > 0 && w.producing && !p.topic.restoring; n-- {
		w.serial++
		r := &record{offset: p.leader.end(), epoch: p.epoch, timestamp: time.Now().UnixMilli(), serial: w.serial, previous: p.last, debt: readable}
		r.encode()
		p.last, p.records = r, append(p.records, r)
		w.counts["records that were acknowledged"]++
		for _, l := range p.inSync {
			l.append(r)
		}
	}
	if !p.topic.restoring {
		p.position = p.leader.end() - int64(w.random.IntN(2)*min(int(p.leader.end()), 2))
	}
	for _, l := range p.replicas {
		if l.broker.up() {
			l.applyRetention()
		}
		if slices.Contains(p.inSync, l) {
			l.raiseStart(p.leader.start)
		}
		if l.broker.up() {
			l.flush()
		}
	}
}

// applyRetention deletes closed segments from the disk. Without the plugin, that raises the log start.
func (l *localLog) applyRetention() {
	limit := l.p.topic.retention()
	for len(l.segments) > 1 {
		oldest := l.segments[0]
		switch {
		case l.broker.hasPlugin() && oldest.end()-1 <= l.highest:
			l.entrustBefore(oldest.end())
			l.segments = l.segments[1:]
		case !l.broker.hasPlugin() && limit >= 0 && oldest.maxTimestamp() < time.Now().UnixMilli()-limit:
			l.p.droppedUncopied = l.p.droppedUncopied || (l.p.leader == l && l.broker.cluster.offload)
			l.lowerBefore(oldest.end(), restorable)
			l.raiseStart(oldest.end())
			if l.segments[0] == oldest {
				return
			}
		default:
			return
		}
	}
}
