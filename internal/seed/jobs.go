package seed

import (
	"context"
	"reflect"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/internal/bucket/recovery"
	"github.com/tierd/tierd/rsm"
)

// jobs runs a broker's downloads in the background, one at a time, which bounds their memory. It is for one goroutine.
type jobs struct {
	// ctx is the context of the downloads, which outlive the polls that begin them.
	ctx     context.Context
	turn    *semaphore.Weighted
	byTopic map[string]*job
	// finder has the journal of the last backup that was asked for, as a cluster's topics all come from the same.
	finder   *recovery.Finder
	finderOf Backup
}

// finderFor returns nil for nil.
func (all *jobs) finderFor(bucket *rsm.Bucket, b *Backup) *recovery.Finder {
	if b == nil {
		return nil
	}
	if all.finder == nil || all.finderOf.Life != b.Life || all.finderOf.Point != b.Point {
		all.finder = recovery.NewFinder(bucket, b.Life, b.Window)
		all.finderOf = *b
	}
	return all.finder
}

// A job is a download that waits, runs or has ended.
type job struct {
	*download
	cancel context.CancelFunc
	// serial is that of the last command that has asked for the job while it had not ended.
	serial string
	// done is closed once err is set.
	done chan struct{}
	err  error
}

func newJobs(ctx context.Context) *jobs {
	return &jobs{ctx: ctx, turn: semaphore.NewWeighted(1), byTopic: map[string]*job{}}
}

func (j *job) hasEnded() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// ensure returns the job for the command of d, and begins it if need be. A new command takes over
// a job that still works on the same records. One that has ended says nothing of the disks now.
func (all *jobs) ensure(d *download) *job {
	if j := all.byTopic[d.topic]; j != nil {
		hasSameSource := j.command.Source == d.command.Source && j.command.Version == d.command.Version
		hasSameRecords := hasSameSource && reflect.DeepEqual(j.command.Seeds, d.command.Seeds) && reflect.DeepEqual(j.command.Backup, d.command.Backup)
		if hasSameRecords && !j.hasEnded() {
			j.serial = d.command.Serial
		}
		if j.serial == d.command.Serial {
			return j
		}
		all.stop(d.topic)
	}
	d.finder = all.finderFor(d.bucket, d.command.Backup)
	ctx, cancel := context.WithCancel(all.ctx)
	j := &job{download: d, cancel: cancel, serial: d.command.Serial, done: make(chan struct{})}
	all.byTopic[d.topic] = j
	go func() {
		defer close(j.done)
		j.err = all.turn.Acquire(ctx, 1)
		if j.err == nil {
			j.err = d.run(ctx)
			all.turn.Release(1)
		}
	}()
	return j
}

// stop ends the topic's job, if it has one, and waits for it.
func (all *jobs) stop(topic string) {
	if j := all.byTopic[topic]; j != nil {
		j.cancel()
		<-j.done
		delete(all.byTopic, topic)
	}
}

// stopAllBut ends the jobs of the topics that are not wanted.
func (all *jobs) stopAllBut(isWanted func(topic string) bool) {
	for topic := range all.byTopic {
		if !isWanted(topic) {
			all.stop(topic)
		}
	}
}
