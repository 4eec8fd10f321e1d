package simulation

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/daemon"
	"github.com/tierd/tierd/plugin"
	"github.com/tierd/tierd/segment"
)

const taskInterval = 10 * time.Second

// A mistake is in a broker's settings.
type mistake string

const (
	noMistake      mistake = ""
	otherPrefix    mistake = "another key.prefix"
	otherBucket    mistake = "another bucket"
	otherKeyRing   mistake = "another key ring"
	nextKeyPair    mistake = "the next key pair" // That is no mistake.
	withoutTiering mistake = "its settings from before tierd"
)

// A broker's fields and methods are used with the world's lock held, unless they say otherwise.
type broker struct {
	cluster *cluster
	id      int32
	dir     string

	mistake  mistake
	bothKeys bool // its ring also has the pair that was used by mistake
	stopped  int  // counts the faults that keep it down
	cutOff   int  // counts those that keep it from fetching

	ctx    context.Context // of its present run
	stop   context.CancelFunc
	daemon *process
	socket *pipeListener // of the daemon: for the shim, or for clients
	shim   *shim
}

func (b *broker) String() string { return fmt.Sprint(b.cluster.name, b.id) }

func (b *broker) up() bool        { return b.ctx != nil && b.ctx.Err() == nil }
func (b *broker) hasPlugin() bool { return !b.cluster.offload && b.mistake != withoutTiering }

func (b *broker) clientAddress() string { return fmt.Sprintf("127.0.0.1:%d", 9100+b.id) }

// properties is the broker's server.properties. Nothing listens at its addresses, and nothing dials them.
func (b *broker) properties(m mistake) map[string]string {
	c := b.cluster
	file := map[string]string{
		"node.id": fmt.Sprint(b.id), "log.dirs": b.dir, "listeners": "PLAINTEXT://127.0.0.1:9092",
		"remote.log.manager.task.interval.ms": fmt.Sprint(taskInterval.Milliseconds()),
		"rsm.config.storage.s3.bucket.name":   rightBucket, "rsm.config.key.prefix": rightPrefix,
		"rsm.config.fetch.chunk.cache.class": "io.aiven.kafka.tieredstorage.fetch.cache.MemoryChunkCache",
	}
	if c.offload {
		file["rsm.config.gateway.listen"], file["rsm.config.gateway.upstream"] = "127.0.0.1:9000", b.clientAddress()
	} else {
		file["remote.log.storage.system.enable"], file["remote.log.metadata.manager.class.name"] = "true", config.MetadataClass
	}
	if c.grace {
		file["rsm.config.delete.grace.ms"] = fmt.Sprint((24 * time.Hour).Milliseconds())
	}
	if c.backup {
		file["rsm.config.backup.enable"], file["rsm.config.backup.segment.ms"] = "true", "60000"
		file["rsm.config.delete.grace.ms"] = cmp.Or(file["rsm.config.delete.grace.ms"], "0")
	}
	pairs := []string{"right", "next"}
	switch m {
	case otherPrefix:
		file["rsm.config.key.prefix"] = wrongPrefix
	case otherBucket:
		file["rsm.config.storage.s3.bucket.name"] = wrongBucket
	case otherKeyRing:
		pairs = []string{"wrong"}
	case nextKeyPair:
		slices.Reverse(pairs)
	}
	if b.bothKeys && m != otherKeyRing {
		pairs = append(pairs, "wrong")
	}
	if c.w.encrypts {
		const key = "rsm.config.encryption."
		file[key+"enabled"], file[key+"key.pair.id"], file[key+"key.pairs"] = "true", pairs[0], strings.Join(pairs, ",")
		for _, id := range pairs {
			file[key+"key.pairs."+id+".private.key.file"] = filepath.Join(c.w.keys, id+".key")
			file[key+"key.pairs."+id+".public.key.file"] = filepath.Join(c.w.keys, id+".pub")
		}
	}
	return file
}

func (b *broker) logs() (logs []*localLog) {
	for _, p := range b.cluster.partitions() {
		if l := p.replicaOn(b); l != nil {
			logs = append(logs, l)
		}
	}
	return logs
}

func (b *broker) start() {
	w := b.cluster.w
	b.ctx, b.stop = context.WithCancel(w.ctx)
	// It sets aside the folders that are no replica of its own, seeds too.
	folders, _ := os.ReadDir(b.dir)
	for _, f := range folders {
		if !slices.ContainsFunc(b.logs(), func(l *localLog) bool { return l.p.id.String() == f.Name() }) {
			must(w.t, os.RemoveAll(filepath.Join(b.dir, f.Name())))
		}
	}
	for _, l := range b.logs() {
		l.highest, l.rebuildsIn = -1, -1
		if !b.cluster.offload && !b.hasPlugin() {
			l.raiseStart(l.localStart())
		}
		l.p.electInSync()
	}
	b.cluster.moveMetadata()
	b.shim = newShim(b)
	b.startDaemon()
	ctx, shim, hasPlugin := b.ctx, b.shim, b.hasPlugin()
	w.running.Go(func() {
		for w.sleep(ctx, produceInterval) {
			b.eachLog(ctx, func(l *localLog) { l.fetch(shim, hasPlugin) })
		}
	})
	w.running.Go(func() {
		for hasPlugin && w.sleep(ctx, taskInterval) {
			b.eachLog(ctx, func(l *localLog) { l.runTasks(shim) })
		}
	})
}

// eachLog is called without the lock, and calls do with it. That releases it for each call to the daemon.
func (b *broker) eachLog(ctx context.Context, do func(*localLog)) {
	b.cluster.w.locked(func() {
		for _, l := range b.logs() {
			if ctx.Err() == nil {
				do(l)
			}
		}
	})
}

func (b *broker) shutDown() {
	b.stop()
	if b.daemon != nil {
		b.daemon.cancel()
	}
	for _, l := range b.logs() {
		l.p.dropFromSync(l)
	}
	b.cluster.moveMetadata()
}

// moveMetadata gives the metadata topic, and so the sweeping, to one of the brokers that run.
func (c *cluster) moveMetadata() {
	if b := pick(c.w.random, c.running()...); b != nil {
		c.metadata.SetLeader(b.id)
	}
}

func (c *cluster) running() []*broker {
	return slices.DeleteFunc(slices.Clone(c.brokers), func(b *broker) bool { return !b.up() })
}

// startDaemon does nothing if one runs, or if the broker has none.
func (b *broker) startDaemon() {
	if !b.up() || b.daemon.alive() || b.mistake == withoutTiering {
		return
	}
	w := b.cluster.w
	p := b.cluster.newProcess(b.String())
	socket := newPipeListener(p.ctx)
	b.daemon, b.socket = p, socket
	if !b.cluster.offload {
		w.running.Go(func() { must(w.t, plugin.Serve(p.ctx, socket, plugin.Options{Log: p, Supervised: true, Dialer: p})) })
		shim := b.shim
		w.running.Go(func() { shim.connect() })
		return
	}
	c, _, err := config.ParseOffload(b.properties(b.mistake))
	must(w.t, err)
	w.running.Go(func() { must(w.t, daemon.RunOffload(p.ctx, p, c, socket, slog.New(slog.NewTextHandler(p, nil)))) })
}

// fetch is one pass of a follower's fetcher that is not in sync.
func (l *localLog) fetch(shim *shim, hasPlugin bool) {
	p, leader := l.p, l.p.leader
	if leader == nil || slices.Contains(p.inSync, l) || l.broker.cutOff > 0 {
		return
	}
	if l.rebuildsIn != p.epoch {
		l.truncateToLeader()
		if l.end() < leader.start {
			l.restartAt(leader.start, leader.start, leader.last.ancestor(leader.start-1))
		}
	}
	if l.end() < leader.localStart() || l.rebuildsIn == p.epoch {
		if hasPlugin {
			l.rebuild(shim)
		}
		return
	}
	for offset := l.end(); offset < leader.end(); offset++ {
		if leader.at(offset).previous != l.last { // With no epochs, Kafka would not notice, which is its own fault to model.
			l.restartAt(0, 0, nil)
			return
		}
		l.append(leader.at(offset))
	}
	if l.last != leader.last {
		l.restartAt(0, 0, nil)
		return
	}
	l.raiseStart(leader.start)
	p.inSync = append(p.inSync, l)
}

func (l *localLog) truncateToLeader() {
	leader := l.p.leader
	for len(l.epochs) > 0 {
		newest := l.epochs[len(l.epochs)-1].Epoch
		shared, end := leader.endOfEpoch(newest)
		if shared != newest {
			_, ownEnd := l.endOfEpoch(shared)
			end = min(end, ownEnd)
		}
		l.truncateTo(min(max(end, 0), l.end()))
		if shared == newest {
			return
		}
	}
	l.truncateTo(min(l.end(), leader.end()))
}

// rebuild is Kafka's TierStateMachine. It moves the log before it asks for the epochs, and
// tries again after a failure only while neither the leader nor the broker has changed.
func (l *localLog) rebuild(shim *shim) {
	p, leader, epoch := l.p, l.p.leader, l.p.epoch
	unchanged := func() bool {
		return shim.ctx.Err() == nil && p.leader == leader && p.epoch == epoch && p.replicaOn(l.broker) == l
	}
	wanted, logStart := leader.localStart()-1, leader.start
	m, found, err := shim.find(p.id, segment.EpochAt(leader.epochs, wanted), wanted)
	if wanted < logStart {
		l.rebuildsIn = -1
	}
	if err != nil || !found || !unchanged() || wanted < logStart {
		return
	}
	l.restartAt(m.EndOffset+1, logStart, p.recordOf(m))
	l.rebuildsIn = epoch
	checkpoint, err := shim.index(m, segment.LeaderEpochs)
	if err != nil || !unchanged() {
		return
	}
	l.epochs, _ = segment.ParseCheckpoint(checkpoint)
	if _, err := shim.index(m, segment.ProducerSnapshot); err == nil {
		l.rebuildsIn = -1
		p.w().counts["replicas that were rebuilt from the bucket"]++
	}
}

// recordOf returns the last record of a stored segment.
func (p *partition) recordOf(m segment.Metadata) *record {
	for _, r := range p.records {
		if r.offset == m.EndOffset && r.epoch == segment.EpochAt(m.Epochs, m.EndOffset) {
			return r
		}
	}
	p.w().fail("%s: a lookup named a segment that ends with offset %d of %v, which was never written", p, m.EndOffset, m.Epochs)
	return nil
}
