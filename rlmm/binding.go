package rlmm

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/tierd/tierd/segment"
)

var (
	// ErrOtherStore means that the store is not the one that holds this cluster's segments.
	ErrOtherStore = errors.New("this store is not the one that the cluster's metadata is bound to")
	// ErrOtherKeys means that the key ring is not the one that the cluster's segments were written with.
	ErrOtherKeys = errors.New("this key ring does not open the cluster's newest segment")

	errMarkerUnlisted = errors.New("the store took the cluster's marker, and does not list it; run `tierd doctor`, and check key.prefix")
)

// IsStoreRefusal tells an error that says that the store or its keys are wrong from one that may pass.
func IsStoreRefusal(err error) bool {
	return errors.Is(err, ErrOtherStore) || errors.Is(err, ErrOtherKeys)
}

const otherStoreRemedy = "Nothing is uploaded or deleted meanwhile. " +
	"Give every broker the same bucket and key.prefix, and finish any copy of the bucket; " +
	"to go on with this store as it is, run `tierd bind`"

// rebindDelay is how long another broker's binding is left in force, though its marker is not in our store.
// Two brokers that disagree then take turns slowly, and the one that waits says so.
const rebindDelay = time.Minute

// A binding ties the metadata to the store that holds its marker. Each has a new id, so two stores are never both bound.
type binding struct {
	id segment.UUID
	// location is a digest of the writer's store settings, which tells the store from a copy of it.
	location segment.UUID
	// segmentsSince is when the metadata was last bound to a store that nothing showed to be
	// the one before, in Unix milliseconds. Older segments may be missing.
	segmentsSince int64
	// claimsSince voids the claims that are older: they may have been checked against another store.
	claimsSince int64

	broker  int32
	written time.Time
}

// orZero lets a caller read the fields of a binding that may be nil.
func (b *binding) orZero() binding {
	if b == nil {
		return binding{}
	}
	return *b
}

// currentBinding returns the binding in force, or nil. Only the first shard has one.
func (s *shard) currentBinding() *binding {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.binding
}

func (c *Client) locationDigest() segment.UUID {
	sum := sha256.Sum256([]byte(c.opts.Bucket.Location()))
	return segment.UUID(sum[:16])
}

// storeFacts are what a check knows of the store before it looks for segments.
type storeFacts struct {
	// binding is the one in force, or nil if the metadata has none.
	binding *binding
	// hasMarker says that the store lists the marker of that binding.
	hasMarker bool
	// acceptedBefore says that this Client has accepted the store earlier in this life.
	acceptedBefore bool
}

// An acceptance says on what terms a store may be used.
type acceptance struct {
	sample sample
	// needsBinding says that a new binding must be written first. It is never set for a command.
	needsBinding bool
}

// acceptStore decides whether the store is this cluster's, and fails if it is not.
func (c *Client) acceptStore(ctx context.Context, facts storeFacts) (acceptance, error) {
	bound := facts.binding
	// A copy of the bucket has the marker too. A daemon that has used this store knows that it is no copy.
	mayBeCopy := facts.hasMarker && !facts.acceptedBefore && bound.location != c.locationDigest()
	mustHaveAll := bound != nil && (mayBeCopy || !facts.hasMarker)
	if !facts.hasMarker {
		if err := c.syncAll(ctx, c.usableShards()); err != nil {
			return acceptance{}, err
		}
	}
	where := recordedPrefix
	if mustHaveAll {
		where = configuredPrefix
	}
	seen, err := c.sampleStore(ctx, bound.orZero().segmentsSince, where)
	if err != nil {
		return acceptance{}, err
	}

	missing := len(seen.missing)
	// In the store that is known to be ours, a few lost segments are damage, and must not stop all tiering.
	lacksAQuarter := missing > 1 && 4*missing >= seen.size
	showsNothing := !facts.hasMarker && missing == seen.size
	lacksTooMany := mustHaveAll || lacksAQuarter || showsNothing
	if missing > 0 && lacksTooMany {
		return acceptance{}, fmt.Errorf("%w: it lacks %d of %d segments that were looked for, such as %s. %s",
			ErrOtherStore, missing, seen.size, seen.missing[0].ID, otherStoreRemedy)
	}
	if mayBeCopy && c.IsPaused() {
		if err := c.checkWholeCopy(ctx, bound.segmentsSince); err != nil {
			return acceptance{}, err
		}
	}
	if err := c.checkKey(ctx, seen); err != nil {
		return acceptance{}, err
	}

	markerIsMissing := bound != nil && !facts.hasMarker
	if markerIsMissing && !c.mayReplace(bound, seen) {
		return acceptance{}, fmt.Errorf("%w: it lacks the cluster's marker. %s", ErrOtherStore, otherStoreRemedy)
	}
	outdated := bound == nil || (mayBeCopy && !c.IsPaused()) || markerIsMissing
	return acceptance{sample: seen, needsBinding: outdated && !c.isCommand()}, nil
}

// mayReplace reports whether a binding may be replaced, given that our store lacks its marker and none of the sample.
func (c *Client) mayReplace(bound *binding, seen sample) bool {
	// After `tierd bind`, the older segments prove nothing, and only the marker tells the store.
	onlyOlderSegments := seen.size == 0 && bound.segmentsSince > 0 && len(c.chooseSample(0)) > 0
	justBoundByAnother := bound.broker != c.opts.BrokerID && time.Since(bound.written) < rebindDelay
	return !c.isCommand() && !c.IsPaused() && !onlyOlderSegments && !justBoundByAnother
}

// rebind binds a store that has been accepted. If its marker was missing, it may be
// another store than before, and what rests on the former one is voided.
func (c *Client) rebind(ctx context.Context, first *shard, facts storeFacts, seen sample) (*binding, error) {
	segmentsSince := facts.binding.orZero().segmentsSince
	claimsSince := facts.binding.orZero().claimsSince
	if facts.binding != nil && !facts.hasMarker {
		now := time.Now().UnixMilli()
		switch {
		case seen.size == 0: // No segment shows that it is the same store.
			segmentsSince = now
			claimsSince = now
		case c.opts.Offload: // The broker does not know what it has tiered, so a claim rests on the store alone.
			claimsSince = now
		}
	}
	return c.writeBinding(ctx, first, segmentsSince, claimsSince)
}

// writeBinding writes the marker, and then the record that names it.
func (c *Client) writeBinding(ctx context.Context, first *shard, segmentsSince, claimsSince int64) (*binding, error) {
	e := c.newEvent(bindingKind, segment.ID{})
	e.binding = &binding{location: c.locationDigest(), segmentsSince: segmentsSince, claimsSince: claimsSince}
	_, _ = rand.Read(e.binding.id[:]) // It never fails.
	marker := markerName(first.topic, e.binding)
	if err := c.opts.Bucket.PutLifeObject(ctx, marker); err != nil {
		return nil, err
	}
	listed, err := c.opts.Bucket.LifeObjects(ctx, marker)
	if err == nil && len(listed) == 0 {
		err = errMarkerUnlisted
	}
	if err != nil {
		return nil, errors.Join(err, c.opts.Bucket.DeleteLifeObjects(ctx, marker))
	}
	return e.binding, first.write(ctx, e)
}

func markerName(life segment.UUID, b *binding) string {
	return lifeFolder(life) + fmt.Sprintf(markerFormat, b.id)
}

// A Fit says how well the store matches the metadata. Its JSON is that of `tierd bind --json`.
type Fit struct {
	// Refusal is why the store is not used, or empty if it is.
	Refusal string `json:"refusal,omitempty"`
	// Checked counts the finished segments that were looked for, and Missing those that were not found.
	Checked int `json:"checkedSegments"`
	Missing int `json:"missingSegments"`
}

// Fit checks the store, and looks for a sample of segments of any age. It changes nothing but what [Client.CheckStore] does.
func (c *Client) Fit(ctx context.Context) (Fit, error) {
	var fit Fit
	if err := c.CheckStore(ctx); err != nil {
		if !IsStoreRefusal(err) {
			return fit, err
		}
		fit.Refusal = err.Error()
	}
	seen, err := c.sampleStore(ctx, 0, recordedPrefix)
	fit.Checked = seen.size
	fit.Missing = len(seen.missing)
	return fit, err
}

// Bind makes this store the cluster's, whatever it lacks. Every partition is then checked against it anew.
func (c *Client) Bind(ctx context.Context) error {
	first, err := c.syncedFirstShard(ctx)
	if err == nil {
		now := time.Now().UnixMilli()
		_, err = c.writeBinding(ctx, first, now, now)
	}
	if err != nil {
		return fmt.Errorf("bind the store: %w", err)
	}
	return nil
}
