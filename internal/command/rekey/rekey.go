// Package rekey is the work of `tierd rekey`: it puts stored segments under the current key pair.
package rekey

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/internal/command/replace"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Request says which segments are to be put under the current key pair.
type Request struct {
	// Topic is empty for all.
	Topic string
	// Encrypt takes the plain segments too.
	Encrypt bool
	// NewKeys gives each segment a new key of its own, for which its log must be written anew.
	NewKeys bool
	Apply   bool

	// Skipped is told of each segment that cannot be changed, and Progress of how many segments are done, of how many.
	Skipped  func(segment.Metadata, error)
	Progress func(done, total int)
}

// An Action is what is done to a segment.
type Action string

// The actions.
const (
	// None is for a segment that is under the current pair, or is plain and stays so.
	None Action = "none"
	// Rewrap wraps the segment's own key anew. Its log is copied inside the store.
	Rewrap Action = "rewrap"
	// Rewrite downloads its log, and uploads it under a new key.
	Rewrite Action = "rewrite"
	// Skip is for a segment that should be changed, and cannot be.
	Skip Action = "skip"
)

// A Tally counts the segments of one topic that had one key pair, and get one action. It is a line of `tierd rekey --json`.
type Tally struct {
	Topic string `json:"topic"`
	// KeyPair is empty for plain segments, and for those whose manifests cannot be read.
	KeyPair  string `json:"keyPair"`
	Action   Action `json:"action"`
	Segments int64  `json:"segments"`
	Bytes    int64  `json:"bytes"`
}

type rekeyer struct {
	*replace.Replacer
	Request
	rewrites *semaphore.Weighted
}

// An outcome is what has become of one segment. Its Action is empty if the segment has gone meanwhile, or has no records.
type outcome struct {
	Tally
	segment segment.Metadata
	err     error
}

// Run returns the tallies so far after an error too.
func Run(ctx context.Context, replacer *replace.Replacer, request Request) (tallies []Tally, _ error) {
	if replacer.Bucket.CurrentKeyPair() == "" {
		return nil, errors.New("these settings encrypt nothing; set encryption.enabled=true, and encryption.key.pair.id to the pair that is wanted")
	}
	partitions, err := replacer.Partitions(ctx, request.Topic)
	if err != nil {
		return nil, err
	}
	segments, err := replacer.Segments(partitions)
	if err != nil {
		return nil, err
	}
	r := rekeyer{Replacer: replacer, Request: request, rewrites: semaphore.NewWeighted(replace.ParallelRewrites)}
	done := 0
	for o, err := range ordered.Map(ctx, ordered.Of(slices.Values(segments)), catalog.ParallelReads, r.visit) {
		if err != nil {
			return tallies, err
		}
		if o.err != nil {
			r.Skipped(o.segment, o.err)
		}
		tallies = add(tallies, o)
		done++
		r.Progress(done, len(segments))
	}
	if !r.Apply {
		return tallies, nil
	}
	return tallies, r.Metadata.AwaitSettled(ctx, partitions)
}

// add relies on the segments of a topic coming together.
func add(tallies []Tally, o outcome) []Tally {
	if o.Action == "" {
		return tallies
	}
	for i := len(tallies) - 1; i >= 0 && tallies[i].Topic == o.Topic; i-- {
		if tallies[i].KeyPair == o.KeyPair && tallies[i].Action == o.Action {
			tallies[i].Segments++
			tallies[i].Bytes += o.Bytes
			return tallies
		}
	}
	return append(tallies, o.Tally)
}

func (r rekeyer) visit(ctx context.Context, m segment.Metadata) (outcome, error) {
	o := outcome{Tally: Tally{Topic: m.ID.Partition.Topic, Segments: 1, Bytes: m.Size}, segment: m}
	if m.IsFiller() {
		return o, nil
	}
	err := r.rekey(ctx, m, &o.Tally)
	if err == nil {
		return o, nil
	}
	// Another command writes a replacement under the pair of its own settings, which may be an older one.
	standing, isReplaced, standingErr := r.Successor(ctx, m)
	switch {
	case standingErr != nil:
		return o, standingErr
	case isReplaced:
		return r.visit(ctx, *standing)
	case standing == nil:
		o.Action = ""
		return o, nil
	case fetch.IsDamage(err), errors.Is(err, replace.ErrDamaged), errors.Is(err, rsm.ErrArchived), errors.Is(err, rlmm.ErrOvertaken):
		o.Action = Skip
		o.err = err
		return o, nil
	}
	return o, err
}

func (r rekeyer) rekey(ctx context.Context, m segment.Metadata, t *Tally) error {
	// One request mostly shows that there is nothing to do. After a failure, the fuller look below tells why.
	manifest, err := r.Bucket.ReadManifest(ctx, m.ID, m.StartOffset)
	if err == nil {
		t.KeyPair = manifest.KeyPair
		t.Action = r.actionFor(manifest)
		if err := r.Bucket.CheckKeyOf(manifest); err != nil || t.Action == None || !r.Apply {
			return err
		}
	}
	old, err := r.Bucket.Examine(ctx, m)
	if err != nil {
		return err
	}
	if old.Damage != nil {
		return replace.ErrDamaged
	}
	t.KeyPair = old.Manifest.KeyPair
	t.Action = r.actionFor(*old.Manifest)
	switch {
	case t.Action == None || !r.Apply:
		return nil
	case t.Action == Rewrap:
		return r.Rewrap(ctx, old)
	}
	if err := r.rewrites.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.rewrites.Release(1)
	draft, err := r.Measure(ctx, old, replace.Whole(old))
	if err != nil {
		return err
	}
	_, err = draft.Store(ctx, 0, nil)
	return err
}

func (r rekeyer) actionFor(m rsm.Manifest) Action {
	isPlain := m.KeyPair == ""
	switch {
	case m.KeyPair == r.Bucket.CurrentKeyPair() || (isPlain && !r.Encrypt):
		return None
	case isPlain || r.NewKeys:
		return Rewrite
	}
	return Rewrap
}
