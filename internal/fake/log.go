package fake

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// pageSize is small, so that readers must turn pages.
const pageSize = 7

// A Log is an [rlmm.Log] whose shards are all led by broker 1.
type Log struct {
	mu     sync.Mutex
	hook   Hook
	id     segment.UUID
	shards []*shard
	gone   map[segment.UUID]bool
}

type shard struct {
	start, end int64
	epoch      int32
	records    []stored
}

type stored struct {
	rlmm.Record
	offset int64
	epoch  int32
}

// NewLog returns an empty Log.
func NewLog(shards int) *Log {
	l := &Log{gone: map[segment.UUID]bool{}}
	l.AddShards(shards)
	return l
}

func (l *Log) change(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

// SetHook applies h to all calls from now on. A call is named as its method is.
func (l *Log) SetHook(h Hook) { l.change(func() { l.hook = h }) }

// SetGone sets whether the brokers deny a topic.
func (l *Log) SetGone(topic segment.UUID, gone bool) { l.change(func() { l.gone[topic] = gone }) }

// AddShards adds partitions to the topic.
func (l *Log) AddShards(n int) {
	l.change(func() {
		for range n {
			l.shards = append(l.shards, &shard{})
		}
	})
}

// Recreate deletes the topic, and creates it again.
func (l *Log) Recreate() {
	l.change(func() {
		l.id[0]++
		for _, s := range l.shards {
			*s = shard{}
		}
	})
}

// Compact leaves the last record of each key, and no tombstone if they have expired.
func (l *Log) Compact(expireTombstones bool) {
	l.change(func() {
		for _, s := range l.shards {
			last := map[string]int64{}
			for _, r := range s.records {
				last[string(r.Key)] = r.offset
			}
			s.records = slices.DeleteFunc(s.records, func(r stored) bool {
				return last[string(r.Key)] != r.offset || r.Value == nil && expireTombstones
			})
		}
	})
}

// CutHead drops the first n records of shard 0, as retention would.
func (l *Log) CutHead(n int) {
	l.change(func() {
		s := l.shards[0]
		s.start, s.records = s.records[n-1].offset+1, s.records[n:]
	})
}

// CutTail drops the last n records of shard 0, as an unclean election would.
func (l *Log) CutTail(n int) {
	l.change(func() {
		s := l.shards[0]
		s.epoch++
		s.end, s.records = s.records[len(s.records)-n].offset, s.records[:len(s.records)-n]
	})
}

// Records returns those of all shards.
func (l *Log) Records() (records []rlmm.Record) {
	l.change(func() {
		for _, s := range l.shards {
			for _, r := range s.records {
				records = append(records, r.Record)
			}
		}
	})
	return records
}

func (l *Log) call(ctx context.Context, name string, do func() error) error {
	var hook Hook
	l.change(func() { hook = l.hook })
	return hook.around(ctx, name, func() (err error) {
		l.change(func() { err = do() })
		return err
	})
}

// Describe implements [rlmm.Log].
func (l *Log) Describe(ctx context.Context) (shape rlmm.Shape, err error) {
	err = l.call(ctx, "Describe", func() error {
		shape = rlmm.Shape{ID: l.id, Leaders: slices.Repeat([]int32{1}, len(l.shards)), TombstoneLife: time.Hour}
		return nil
	})
	return shape, err
}

// End implements [rlmm.Log].
func (l *Log) End(ctx context.Context, shard int32) (end int64, err error) {
	err = l.call(ctx, "End", func() error {
		end = l.shards[shard].end
		return nil
	})
	return end, err
}

// Read implements [rlmm.Log].
func (l *Log) Read(ctx context.Context, topic segment.UUID, shard int32, from rlmm.Cursor) (page rlmm.Page, err error) {
	err = l.call(ctx, "Read", func() error {
		s := l.shards[shard]
		diverged := slices.ContainsFunc(s.records, func(r stored) bool { return r.offset < from.Offset && r.epoch > from.Epoch })
		if topic != l.id || from.Offset > s.end || from.Offset > 0 && from.Offset < s.start || diverged {
			return rlmm.ErrLost
		}
		page = rlmm.Page{Start: s.start, Next: rlmm.Cursor{Offset: s.end, Epoch: s.epoch}}
		for _, r := range s.records {
			if r.offset < from.Offset {
				continue
			}
			if page.Records = append(page.Records, r.Record); len(page.Records) == pageSize {
				page.Next = rlmm.Cursor{Offset: r.offset + 1, Epoch: r.epoch}
				break
			}
		}
		return nil
	})
	return page, err
}

// Append implements [rlmm.Log].
func (l *Log) Append(ctx context.Context, shard int32, records []rlmm.Record) (end int64, err error) {
	err = l.call(ctx, "Append", func() error {
		s := l.shards[shard]
		for _, r := range records {
			s.records = append(s.records, stored{r, s.end, s.epoch})
			s.end++
		}
		end = s.end
		return nil
	})
	return end, err
}

// Gone implements [rlmm.Log].
func (l *Log) Gone(ctx context.Context, topics []segment.UUID) (gone []segment.UUID, err error) {
	err = l.call(ctx, "Gone", func() error {
		gone = slices.DeleteFunc(slices.Clone(topics), func(id segment.UUID) bool { return !l.gone[id] })
		return nil
	})
	return gone, err
}
