package rlmm

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/segment"
)

// A Summary is what is recorded of one partition. Its sizes are of logs as the broker wrote them.
type Summary struct {
	Partition segment.Partition
	// Served says that it has a claim in this Manager's mode, and Followed that
	// the records are the predecessor's. With neither, they may be incomplete.
	Served, Followed bool
	// Refusal is why this Manager last failed to begin serving it.
	Refusal error
	Deleted time.Time // zero while its topic is not known to be

	Segments int // the finished ones, as for the next three
	Bytes    int64
	Offsets  Range
	LastCopy time.Time
	LogStart int64   // -1 if none is recorded
	Gaps     []Range // by first offset
}

// Load reads all that has been acknowledged, of the predecessor too unless that
// was imported. It is for a Manager that does not run, which then only answers
// the calls that begin to serve nothing. A topic that is missing holds nothing.
func (m *Manager) Load(ctx context.Context) error {
	if err := m.follow(ctx); err != nil && !errors.Is(err, ErrNoTopic) {
		return err
	}
	shards, err := m.predecessorShards(ctx)
	if err != nil {
		return err
	}
	return syncAll(ctx, shards)
}

func syncAll(ctx context.Context, shards []*shard) error {
	var g errgroup.Group
	g.SetLimit(8)
	for _, s := range shards {
		g.Go(func() error {
			if err := s.sync(ctx); err != nil {
				return err
			}
			return s.view(func() error { return nil })
		})
	}
	return g.Wait()
}

// readable returns our shards, and then the predecessor's that are in use.
func (m *Manager) readable() ([]*shard, error) {
	m.mu.Lock()
	refusal := m.refusal
	m.mu.Unlock()
	if refusal != nil && !errors.Is(refusal, ErrNoTopic) {
		return nil, refusal
	}
	return append(m.usableShards(false), m.followedShards()...), nil
}

// Summaries returns one for each partition that is known or was refused, as of a few seconds ago.
func (m *Manager) Summaries() (map[segment.Partition]Summary, error) {
	all := map[segment.Partition]Summary{}
	shards, err := m.readable()
	for _, s := range shards {
		err = cmp.Or(err, s.view(func() error {
			for _, p := range s.partitions {
				if !all[p.id].Served && p.id.Topic != "" {
					all[p.id] = s.summarize(p)
				}
			}
			return nil
		}))
	}
	m.claims.mu.Lock()
	defer m.claims.mu.Unlock()
	for _, c := range m.claims.byKey {
		if s := all[c.partition]; !s.Served && c.err != nil {
			s.Partition, s.Refusal = c.partition, c.err
			all[c.partition] = s
		}
	}
	return all, err
}

func (s *shard) summarize(p *partition) Summary {
	_, doubt := s.claimed(p.id)
	sum := Summary{Partition: p.id, Served: doubt == nil, Followed: s.foreign, LogStart: p.logStart().offset, Offsets: Range{-1, -1}}
	if errors.Is(doubt, errOtherMode) {
		sum.Refusal = doubt
	}
	if p.deletion != nil {
		sum.Deleted = time.UnixMilli(p.deletion.meta.EventTime)
	}
	var lastCopy int64
	for _, e := range p.entries {
		if e.has(startKind) && e.state() == segment.CopyFinished {
			if sum.Segments++; sum.Segments == 1 || e.start < sum.Offsets.First {
				sum.Offsets.First = e.start
			}
			sum.Bytes, sum.Offsets.Last, lastCopy = sum.Bytes+int64(e.size), max(sum.Offsets.Last, e.end), max(lastCopy, e.eventTime)
		}
	}
	if lastCopy > 0 {
		sum.LastCopy = time.UnixMilli(lastCopy)
	}
	sum.Gaps = p.gaps()
	return sum
}

// Copies returns those of a partition in every state, by start offset, as of a
// few seconds ago. One that was abandoned is DeleteFinished.
func (m *Manager) Copies(id segment.Partition) (copies []segment.Metadata, err error) {
	shards, err := m.readable()
	var claimed bool
	for _, s := range shards {
		err = cmp.Or(err, s.view(func() error {
			p := s.partitions[keyOf(id)]
			if p == nil || claimed {
				return nil
			}
			copies, claimed = copies[:0], p.claim != nil // the predecessor's stand over an import that was cut off
			for _, e := range p.entries {
				if e.has(startKind) {
					copies = append(copies, p.metadata(e))
				}
			}
			return nil
		}))
	}
	slices.SortFunc(copies, func(a, b segment.Metadata) int { return cmp.Compare(a.StartOffset, b.StartOffset) })
	return copies, err
}

// Garbage returns the bytes that this broker is due to remove: of deleted
// segments, and of failed copies. It fails unless all metadata is loaded.
func (m *Manager) Garbage() (deleted, failed int64, err error) {
	shards, err := m.readable()
	led := m.usableShards(true)
	for _, s := range shards {
		err = cmp.Or(err, s.view(func() error {
			for _, p := range s.partitions {
				candidates := maps.Keys(p.pending)
				if p.deletion != nil {
					candidates = maps.Values(p.entries)
				}
				for e := range candidates {
					switch {
					case !slices.Contains(led, s) || !e.has(startKind) || !m.due(p, e):
					case e.finished():
						deleted += int64(e.size)
					default:
						failed += int64(e.size)
					}
				}
			}
			return nil
		}))
	}
	return deleted, failed, err
}
