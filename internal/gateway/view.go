package gateway

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"sort"
	"strings"
	"time"

	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

const (
	// viewLife is how long a view may serve records. Anything else needs a new one.
	viewLife = time.Second
	// viewKept is how long its chain is kept, which is costly to build.
	viewKept = time.Minute
)

// A viewKey is a partition as a client names it: by its topic's name, or its id.
type viewKey = segment.Partition

// A view is the log of an offloaded partition at one moment. It never changes.
type view struct {
	partition   segment.Partition
	leaderEpoch int32
	local       Bounds
	history     *rlmm.History
	chain       []rlmm.Piece // all that lies before local.Start
	made        time.Time
}

// recent returns a view that may be a moment old, or nil.
func (g *gateway) recent(key viewKey) *view {
	g.mu.Lock()
	defer g.mu.Unlock()
	if v := g.views[key]; v != nil && time.Since(v.made) < viewLife {
		return v
	}
	return nil
}

// look returns a new view, or nil if the partition is surely not offloaded.
func (g *gateway) look(ctx context.Context, key viewKey) (*view, error) {
	if strings.HasPrefix(key.Topic, "__") {
		return nil, nil
	}
	v := &view{made: time.Now()}
	var err error
	if v.partition, v.leaderEpoch, err = g.Cluster.Resolve(ctx, key); err != nil {
		return nil, fmt.Errorf("look up a topic: %w", err)
	}
	// Its settings count too: its records may be seconds old, or lost.
	offloaded, err := g.Metadata.Knows(ctx, v.partition)
	if err == nil && !offloaded {
		offloaded, err = g.Cluster.Tiered(ctx, v.partition.Topic)
	}
	if err != nil || !offloaded {
		return nil, err
	}
	// The broker first: whatever it had lost to a trim by then was recorded before.
	if v.local, err = g.Cluster.Bounds(ctx, v.partition); err != nil {
		return nil, fmt.Errorf("ask the leader of %s for its offsets: %w", v.partition, err)
	}
	if v.history, err = g.Metadata.History(ctx, v.partition, true); err != nil {
		return nil, err
	}

	g.mu.Lock()
	old := g.views[key]
	g.mu.Unlock()
	if old != nil && old.history == v.history && old.local.Start == v.local.Start && old.local.StartEpoch == v.local.StartEpoch {
		v.chain = old.chain
	} else if v.local.StartEpoch < 0 {
		v.chain = v.history.Chain(v.local.Start, v.leaderEpoch)
	} else {
		v.chain = v.history.Chain(v.local.Start, v.local.StartEpoch)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.views[key] = v; time.Since(g.swept) > viewKept {
		g.swept = time.Now()
		maps.DeleteFunc(g.views, func(_ viewKey, v *view) bool { return time.Since(v.made) > viewKept })
	}
	return v, nil
}

// first returns the earliest offset that can be read, and its epoch.
func (v *view) first() (int64, int32) {
	if len(v.chain) == 0 {
		return v.local.Start, v.local.StartEpoch
	}
	return v.chain[0].First, segment.EpochAt(v.chain[0].Segment.Epochs, v.chain[0].First)
}

// holds reports whether offset is one of those that the gateway answers for.
func (v *view) holds(offset int64) bool {
	first, _ := v.first()
	return first <= offset && offset < v.local.Start
}

// at returns the piece that holds offset, or the hole from it on, with no segment.
func (v *view) at(offset int64) rlmm.Piece {
	i := sort.Search(len(v.chain), func(i int) bool { return v.chain[i].Last >= offset })
	switch {
	case i == len(v.chain):
		return rlmm.Piece{Range: rlmm.Range{First: offset, Last: v.local.Start - 1}}
	case v.chain[i].First > offset:
		return rlmm.Piece{Range: rlmm.Range{First: offset, Last: v.chain[i].First - 1}}
	}
	return v.chain[i]
}

// after yields the segments of the chain that reach past offset.
func (v *view) after(offset int64) iter.Seq[segment.Metadata] {
	return rlmm.SegmentsOf(v.chain[sort.Search(len(v.chain), func(i int) bool { return v.chain[i].Last > offset }):])
}
