// Package replace changes stored history, for `tierd repair`, `erase` and `rekey`.
//
// A new segment, with a new id and the same offsets and epochs, is stored and read back. Then one record puts it
// in the old one's place, unless that has expired or been replaced meanwhile. The daemons remove the old one.
// So a command may be killed, or freeze, at any line: either segment stands, and the other is garbage.
package replace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tierd/tierd/internal/command/control"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// ParallelRewrites is how many logs are read side by side.
const ParallelRewrites = 4

// A Replacer replaces segments of one cluster. It is safe for concurrent use.
type Replacer struct {
	*env.Env
	// checkDaemons runs before the first replacement.
	checkDaemons func() (struct{}, error)
}

// New fails unless the metadata manager is tierd's, and the store is the cluster's. The Env must be connected.
func New(ctx context.Context, e *env.Env) (*Replacer, error) {
	if err := e.Metadata.CheckStore(ctx); err != nil {
		return nil, err
	}
	return &Replacer{Env: e, checkDaemons: ordered.Once(func() (struct{}, error) { return struct{}{}, checkDaemons(ctx, e) })}, nil
}

// checkDaemons fails unless every live broker's daemon knows replacements, and can open what these settings encrypt.
func checkDaemons(ctx context.Context, e *env.Env) error {
	if err := e.Metadata.CheckNotPaused(); err != nil {
		return err
	}
	answers, err := control.CallDaemons(ctx, e, false)
	if err != nil {
		return err
	}
	pair := e.Bucket.CurrentKeyPair()
	for _, broker := range e.Cluster.Brokers {
		if pair != "" && answers[broker.NodeID].KeyPairs[pair] != e.Bucket.KeyPairs()[pair] {
			return fmt.Errorf("the daemon of broker %d lacks the key pair %q, and could not read what this would store; "+
				"give every broker that pair, and restart them", broker.NodeID, pair)
		}
	}
	return nil
}

// Partitions returns those that the metadata knows of a topic, or of all topics if the name is empty. It fails if one of them is not served.
func (r *Replacer) Partitions(ctx context.Context, topic string) (partitions []segment.Partition, _ error) {
	if _, exists := r.Cluster.Topics[topic]; topic != "" && !exists {
		return nil, fmt.Errorf("the cluster has no topic %.80q, and only a topic that it serves can be changed; "+
			"restore a deleted one first, or remove all of it with `tierd gc`", topic)
	}
	summaries, err := r.Metadata.Summaries()
	if err == nil {
		err = r.checkAllKnown(ctx, topic, summaries)
	}
	if err != nil {
		return nil, err
	}
	for p, summary := range summaries {
		if !r.Cluster.Has(p) || (topic != "" && p.Topic != topic) {
			continue
		}
		if !summary.Served {
			return nil, fmt.Errorf("%s is not served, so its segments cannot be changed; `tierd status` on its leader says why", p)
		}
		partitions = append(partitions, p)
	}
	slices.SortFunc(partitions, func(a, b segment.Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
	return partitions, nil
}

// checkAllKnown keeps lost metadata from passing for a history with nothing to do.
func (r *Replacer) checkAllKnown(ctx context.Context, topic string, summaries map[segment.Partition]rlmm.Summary) error {
	stored, err := r.Bucket.Partitions(ctx, topic)
	for _, p := range stored {
		if _, isKnown := summaries[p]; isKnown || !r.Cluster.Has(p) {
			continue
		}
		for _, err := range r.Bucket.Segments(ctx, p) {
			return cmp.Or(err, fmt.Errorf("the bucket holds segments of %s that the metadata does not know; if that was lost, "+
				"run `tierd import --from-bucket` first", p))
		}
	}
	return err
}

// Segments returns the finished segments of some partitions, in order, as the metadata last showed them.
func (r *Replacer) Segments(partitions []segment.Partition) (segments []segment.Metadata, _ error) {
	for _, p := range partitions {
		history, err := r.Metadata.HistoryFrom(p, 0)
		if err != nil {
			return nil, err
		}
		segments = append(segments, history.Segments...)
	}
	return segments, nil
}

// Successor says what has become of m by now, which may explain an object that is missing. It returns the
// finished segment of its family, which is m itself unless isReplaced, or nil if they have all expired.
func (r *Replacer) Successor(ctx context.Context, m segment.Metadata) (standing *segment.Metadata, isReplaced bool, _ error) {
	if err := r.Metadata.Load(ctx); err != nil {
		return nil, false, err
	}
	history, err := r.Metadata.HistoryFrom(m.ID.Partition, m.StartOffset)
	for _, other := range history.Segments {
		isOfFamily := other.StartOffset == m.StartOffset && other.ID.UUID.SameFamily(m.ID.UUID)
		if isOfFamily && !r.Metadata.Deleted(other) {
			return &other, other.ID != m.ID, err
		}
	}
	return nil, false, err
}

// successorOf returns the metadata of a replacement of old, as far as that is the same.
func successorOf(old segment.Metadata, marks segment.Marks) (segment.Metadata, error) {
	if old.ID.UUID.Generation() == segment.MaxGeneration {
		return old, fmt.Errorf("%s has been replaced %d times, which is the most; restore the topic under another name", old.ID, segment.MaxGeneration)
	}
	next := old
	next.ID.UUID = old.ID.UUID.Successor(marks)
	next.Custom = nil
	return next, nil
}

func (r *Replacer) replace(ctx context.Context, replacement rlmm.Replacement) error {
	if _, err := r.checkDaemons(); err != nil {
		return err
	}
	if err := r.Metadata.Replace(ctx, replacement); err != nil {
		return fmt.Errorf("replace %s: %w", replacement.Old.ID, err)
	}
	return nil
}

// Rewrap puts an encrypted segment under the current key pair. Its log is copied inside the store, and only its two ends are read back.
func (r *Replacer) Rewrap(ctx context.Context, old *rsm.Remains) error {
	next, err := successorOf(old.Metadata, 0)
	if err != nil {
		return err
	}
	store := func(ctx context.Context) ([]byte, error) {
		custom, err := r.Bucket.Rewrap(ctx, old, next)
		if err != nil {
			return nil, err
		}
		return custom, r.readEndsBack(ctx, next)
	}
	return r.replace(ctx, rlmm.Replacement{Old: old.Metadata, New: next, Store: store})
}

func (r *Replacer) readEndsBack(ctx context.Context, m segment.Metadata) error {
	s, err := r.Bucket.Open(ctx, m)
	if err != nil || s.StoredSize == 0 {
		return err
	}
	last := int((s.StoredSize - 1) / rsm.BlockSize)
	for _, block := range slices.Compact([]int{0, last}) {
		if err := s.ReadLog(ctx, block, block+1, func([]byte) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}
