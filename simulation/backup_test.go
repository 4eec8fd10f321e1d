package simulation

import (
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/chunkcache"
	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/internal/command/restore"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const backupInterval = 10 * time.Second

// checkBackupAtRest is for a time at which all faults have long ended, and nothing is written.
func (w *world) checkBackupAtRest() {
	if w.clusters[0].backup {
		time.Sleep(3 * settle)
		w.locked(func() { w.clusters[0].checkBackup(true) })
	}
}

// checkBackup reads what a restore would bring back if the cluster were lost at this moment. With isWell, no fault
// is at work, and so that must have all records but those of the last three intervals. It is called with the lock held.
func (c *cluster) checkBackup(isWell bool) {
	if !c.backup || c.w.failures != nil {
		return
	}
	err := c.readBackup(func(source *recovery.Source, cluster recovery.Cluster) error {
		c.w.counts["restore points that were read and compared"]++
		for _, t := range c.w.topics {
			i := slices.IndexFunc(source.Point.Topics, func(listed journal.Topic) bool { return listed.ID == t.id && !listed.IsDeleted() })
			if i < 0 && isWell && t.cluster == c && !t.gone && !t.restoring {
				c.w.fail("%s is not in the restore point", t)
			}
			for index := 0; i >= 0 && index < len(t.partitions); index++ {
				p := t.partitions[index]
				if err := p.compare(source, source.Point.Topics[i].Partitions[index], cluster.Logs[journal.KeyOf(p.id)], isWell); err != nil {
					return err
				}
			}
		}
		return nil
	})
	isDamaged := fetch.IsLoss(err) && slices.ContainsFunc(c.w.topics, func(t *topic) bool { return t.damaged })
	if err != nil && !isDamaged && (isWell || !errors.Is(err, errNoPoint)) {
		c.w.fail("the backup of %s cannot be read: %v", c.name, err)
	}
}

var errNoPoint = errors.New("it has no complete restore point")

func (c *cluster) readBackup(use func(*recovery.Source, recovery.Cluster) error) error {
	ctx, store := c.w.ctx, fake.NewStore()
	for key, data := range c.w.stores[rightBucket].Objects() {
		store.Set(key, data)
	}
	bucket, err := rsm.New(store, rsm.Options{Prefix: rightPrefix, KeyPairs: map[string]*rsa.PrivateKey{"right": fake.KeyPair(0), "wrong": fake.KeyPair(1), "next": fake.KeyPair(2)}})
	must(c.w.t, err)
	cache, err := chunkcache.Open(chunkcache.Options{Limit: 2 * chunkcache.ChunkSize})
	must(c.w.t, err)
	defer cache.Close()
	reader := fetch.New(bucket, cache, fetch.Options{})
	defer reader.Close()
	if newest, _ := journal.NewestPoint(ctx, bucket.Backup(c.metadata.ID())); newest.IsZero() {
		return errNoPoint
	}
	tiered, err := catalog.Topics(ctx, bucket, "")
	if err != nil {
		return err
	}
	source, isComplete, err := recovery.OpenComplete(ctx, bucket, reader, c.metadata.ID(), time.Time{}, tiered)
	if err != nil {
		return err
	}
	if !isComplete {
		return errNoPoint
	}
	cluster, err := source.AtCut(ctx)
	if err != nil {
		return err
	}
	return use(source, cluster)
}

// compare holds what the backup has of p against the log that p had at the point.
func (p *partition) compare(source *recovery.Source, at journal.Partition, log *recovery.Log, isWell bool) error {
	w := p.w()
	restored := map[int64]uint64{}
	err := source.Reader.Read(w.ctx, log.Spans, func(b journal.Batch) error {
		if b.Size > segment.BatchHeaderSize && !b.Control {
			restored[b.FirstOffset] = serialOf(b.Data)
		}
		return nil
	})
	if err != nil || (at.Unknown && !isWell) {
		return err
	}
	// An offset and a leader epoch name one record, and so the whole log before it.
	then := p.last.lineage()
	if i := slices.IndexFunc(p.records, func(r *record) bool { return r.offset == at.Reach-1 && r.epoch == at.LastEpoch }); i >= 0 && !isWell {
		then = p.records[i].lineage()
	} else if !isWell {
		return nil
	}
	for _, r := range then {
		serial, isRestored := restored[r.offset]
		isNamed := slices.ContainsFunc(log.Gaps, func(gap segment.Range) bool { return gap.First <= r.offset && r.offset <= gap.Last })
		isInPoint := at.Start <= r.offset && r.offset < at.End
		isOwed := r.debt == readable && !p.topic.cluster.usedWrongStore && !p.hadNoWitness()
		mayBeUndone := p.droppedUncopied && r.offset < at.Local
		isDue := isWell && time.Since(time.UnixMilli(r.timestamp)) >= 3*backupInterval
		switch {
		case isRestored && r.serial != 0 && r.serial != serial && !mayBeUndone:
			w.fail("%s: the backup has offset %d as a record that an election had undone", p, r.offset)
		case isRestored:
			w.counts["records of restore points that were compared"]++
		case r.absent || r.serial == 0 || p.isExcused(r):
		case isInPoint && !isNamed:
			w.fail("%s: the backup lacks offset %d, and does not say so", p, r.offset)
		case isOwed && (isInPoint || isDue || r.offset < at.Start):
			w.fail("%s: the backup lacks offset %d, at the point %+v", p, r.offset, at)
		}
	}
	return nil
}

// loseAndRestore is the loss of all disks, after which the operator restores all topics into the same brokers, whatever else is going on.
func (f *fault) loseAndRestore() {
	c := f.c
	if !c.backup {
		return
	}
	c.checkBackup(false)
	life := c.metadata.ID()
	sources := map[string]*topic{}
	for name, t := range c.topics {
		sources[name] = t
	}
	f.loseCluster()
	f.wait(taskInterval)
	restorations := map[segment.UUID]*restoration{}
	var names []string
	for name, t := range sources {
		restorations[t.id] = c.newRestoration(t, name, false)
		names = append(names, name)
	}
	request := restore.ClusterRequest{Life: life.String(), Until: time.Now(), Replicas: 1, Skip: new(int64(0))}
	line := fmt.Sprintf("restore --all --apply, of %s", strings.Join(names, ", "))
	cmd := command{cluster: c, line: line, restores: sources, run: func(ctx context.Context, e *env.Env) error {
		plan, err := restore.NewClusterPlan(ctx, e, request)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(plan.Topics, func(t *restore.Plan) bool { return restorations[t.TopicID] == nil }) {
			return errors.New("the operator does not want the topic back that was deleted just before")
		}
		return plan.Apply(ctx, restore.ClusterProgress{
			Downloaded: func(int64, int64) {},
			Restored: func(name string, _, _ int) {
				i := slices.IndexFunc(plan.Topics, func(t *restore.Plan) bool { return t.To == name })
				f.locked(func() {
					if t := c.topics[name]; t != nil && t.source == sources[name] {
						restorations[plan.Topics[i].TopicID].end(plan.Topics[i], t.id)
						f.counts["topics that came back by restore --all"]++
					}
				})
			},
		})
	}}
	for range 2 {
		f.execute(cmd)
	}
}
