package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/command/gc"
	"github.com/tierd/tierd/internal/command/migrate"
	"github.com/tierd/tierd/internal/command/restore"
	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/segment"
)

// A command is one that an operator runs with a broker's settings.
type command struct {
	cluster  *cluster
	line     string
	mistake  mistake
	restores map[string]*topic
	run      func(ctx context.Context, e *env.Env) error
}

// execute is called without the lock. prepare, if set, is given the process before it starts, with the lock held.
func (c command) execute(prepare func(*process)) (err error) {
	w := c.cluster.w
	var p *process
	var settings config.Server
	w.locked(func() {
		p = c.cluster.newProcess("tierd " + strings.Fields(c.line)[0])
		p.restores = c.restores
		settings = config.ParseServer(c.cluster.brokers[0].properties(c.mistake))
		w.say("on %s: tierd %s %s", c.cluster.name, c.line, c.mistake)
		if prepare != nil {
			prepare(p)
		}
	})
	defer p.cancel()
	e := env.New(p, settings)
	defer e.Close()
	err = e.OpenBucket(p.ctx)
	if err == nil {
		err = e.Connect(p.ctx)
	}
	if err == nil {
		err = c.run(p.ctx, e)
	}
	w.locked(func() {
		if err != nil {
			w.say("on %s: tierd %s has failed: %.300v", c.cluster.name, c.line, err)
		} else {
			w.counts["commands that succeeded: "+strings.Fields(c.line)[0]]++
		}
	})
	return err
}

func (c *cluster) importCommand(allowGaps bool) command {
	return command{cluster: c, line: fmt.Sprintf("import --from-bucket --allow-gaps=%t --apply", allowGaps), run: func(ctx context.Context, e *env.Env) error {
		plan, err := migrate.NewPlan(ctx, e, migrate.Request{FromBucket: true, AllowGaps: allowGaps})
		if err != nil {
			return err
		}
		return plan.Apply(ctx)
	}}
}

// gcCommand names every life that the bucket shows, as a careless operator would, if it names a topic.
func (c *cluster) gcCommand(olderThan time.Duration, named []*topic, found func(gc.Tally)) command {
	line := fmt.Sprintf("gc --older-than %v --topic-id %v --apply", olderThan, named)
	return command{cluster: c, line: line, run: func(ctx context.Context, e *env.Env) error {
		collector := gc.Collector{Bucket: e.Bucket, Metadata: e.Metadata, Cluster: e.Cluster, Grace: e.Config.Storage.DeleteGrace, OlderThan: olderThan, Apply: true}
		stored, err := catalog.Topics(ctx, e.Bucket, "")
		for _, t := range named {
			collector.NamedTopics = append(collector.NamedTopics, t.id)
		}
		for _, t := range stored {
			for _, p := range t.Partitions {
				if p.Descriptor != nil && named != nil {
					collector.DeadLives = append(collector.DeadLives, p.Descriptor.Life)
				}
			}
		}
		collector.NoLife = olderThan > 0
		if err == nil {
			var heaps []gc.Tally
			heaps, err = collector.Collect(ctx)
			for _, h := range heaps {
				c.w.locked(func() { c.w.trace("gc has found %+v", h) })
				if found != nil {
					found(h)
				}
			}
		}
		return err
	}}
}

func (c *cluster) cancelCommand(name string) command {
	return command{cluster: c, line: "restore " + name + " --cancel --apply", run: func(ctx context.Context, e *env.Env) error {
		plan, err := restore.PlanCancel(ctx, e, name)
		if err != nil {
			return err
		}
		return plan.Apply(ctx)
	}}
}

// A restoration is a restore that an operator has begun, and will see to its end.
type restoration struct {
	cluster *cluster
	source  *topic
	request restore.Request
	// promised has, by partition, the offsets that the bucket held when the restore first said that it was copying them.
	promised map[int32][]int64
	// unsound says that the source was itself being restored, so that its objects may have been any attempt's.
	unsound bool
}

func (c *cluster) newRestoration(source *topic, to string, includeExpired bool) *restoration {
	r := &restoration{cluster: c, source: source, unsound: source.restoring, request: restore.Request{
		Topic: source.name, TopicID: source.id.String(), To: to, IncludeExpired: includeExpired, Replicas: 1, Skip: new(int64(0)),
	}}
	c.w.restorations = append(c.w.restorations, r)
	return r
}

func (r *restoration) command() command {
	w := r.cluster.w
	line := fmt.Sprintf("restore %s --to %s --include-expired=%t --apply", r.source, r.request.To, r.request.IncludeExpired)
	return command{cluster: r.cluster, line: line, restores: map[string]*topic{r.request.To: r.source}, run: func(ctx context.Context, e *env.Env) error {
		plan, err := restore.NewPlan(ctx, e, r.request)
		if err != nil {
			return err
		}
		if plan.OnlyExpired() {
			return errors.New("it would restore nothing")
		}
		if err := plan.Apply(ctx, func(step string, _, _ int64) {
			if step == "creating the topic" {
				w.locked(func() { r.promise(plan) })
			}
		}); err != nil {
			return err
		}
		w.locked(func() { r.end(plan, e.Cluster.Topics[plan.To].ID) })
		return nil
	}}
}

// promise notes what must now outlast any sweep and gc. It is told once the restore has held its source for a moment.
func (r *restoration) promise(plan *restore.Plan) {
	w := r.cluster.w
	if r.promised != nil || slices.ContainsFunc(w.processes, func(p *process) bool { return p.alive() && p.everFrozen }) {
		return // A process that was frozen may have decided on a delete before.
	}
	r.promised = map[int32][]int64{}
	objects := w.stores[rightBucket].Objects()
	for _, p := range plan.Partitions {
		for offset := p.Start; offset < p.End; offset++ {
			// Only a segment's first offset shows in its keys.
			stem := fmt.Sprintf("%s%s-%s/%d/%020d-", rightPrefix, r.source.name, r.source.id, p.Index, offset)
			for key := range objects {
				if strings.HasPrefix(key, stem) && strings.HasSuffix(key, "manifest") && !inGap(p, offset) {
					r.promised[p.Index] = append(r.promised[p.Index], offset)
				}
			}
		}
	}
}

func inGap(p restore.Partition, offset int64) bool {
	return slices.ContainsFunc(p.Gaps, func(gap segment.Range) bool { return gap.First <= offset && offset <= gap.Last })
}

// end makes the new topic owe what the plan says that it has.
func (r *restoration) end(plan *restore.Plan, id segment.UUID) {
	w, t := r.cluster.w, r.cluster.topics[plan.To]
	if t == nil || t.id != id || !t.restoring {
		return
	}
	t.restoring = false
	if plan.State == restore.Done || t.disturbed || r.unsound {
		return
	}
	for _, planned := range plan.Partitions {
		source := r.source.partitions[planned.Index]
		for _, restored := range t.partitions[planned.Index].records {
			offset := restored.offset
			if restored.epoch > 0 || restored.undone {
				continue
			}
			inPlan := offset >= planned.Start && offset < planned.End && !inGap(planned, offset)
			restored.absent = !inPlan || source.mayLack(offset)
			if !restored.absent {
				restored.debt, restored.timestamp = readable, source.oldestAt(offset)
			}
			if !inPlan && slices.Contains(r.promised[planned.Index], offset) && !w.misled && !source.everUndone() {
				w.fail("%s: offset %d was in the source when its restore began, and is not restored", t.partitions[planned.Index], offset)
			}
		}
	}
	t.ageRecords()
	for _, p := range t.partitions {
		for _, l := range p.inSync { // A broker with no plugin may have raised the log start of a partition that was already released.
			if !r.cluster.offload {
				l.lowerBefore(l.start, restorable)
			}
		}
	}
}

// mayLack reports whether p has been restored with no record at offset, or that is not known.
func (p *partition) mayLack(offset int64) bool {
	return slices.ContainsFunc(p.records, func(r *record) bool { return r.offset == offset && r.absent })
}

func (p *partition) oldestAt(offset int64) int64 {
	oldest := time.Now().UnixMilli()
	for _, r := range p.records {
		if r.offset == offset {
			oldest = min(oldest, r.timestamp)
		}
	}
	return oldest
}

func (p *partition) everUndone() bool {
	return slices.ContainsFunc(p.records, func(r *record) bool { return r.undone })
}
