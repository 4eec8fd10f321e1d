package rlmm

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/tierd/tierd/segment"
)

// A hold keeps every object of a topic. It is recorded twice, and either record counts: as a notice, which a store
// that lists too little cannot hide, and as an empty object, which outlives the cluster and which other clusters see.
const (
	holdNotice = "hold."
	// holdsFolder lies beside the lives, and sorts before them. So a listing that shows a marker has shown the holds.
	holdsFolder = livesVersion + "-holds/"
)

// Holds says since when each topic is held, by topic id.
type Holds map[segment.UUID]time.Time

// Has reports whether a topic is held.
func (h Holds) Has(topic segment.UUID) bool {
	_, isHeld := h[topic]
	return isHeld
}

func holdPrefix(topic segment.UUID) string { return holdsFolder + topic.String() + "." }

// holdsIn parses the names of life objects, and skips those that are no holds.
func holdsIn(names []string) Holds {
	holds := Holds{}
	for _, name := range names {
		fields, isHold := strings.CutPrefix(name, holdsFolder)
		id, seconds, _ := strings.Cut(fields, ".")
		var topic segment.UUID
		if isHold && topic.UnmarshalText([]byte(id)) == nil {
			since, _ := strconv.ParseInt(seconds, 10, 64) // A hold counts whatever its time.
			holds[topic] = time.Unix(since, 0)
		}
	}
	return holds
}

// ReadHolds returns the holds that the bucket alone shows.
func ReadHolds(ctx context.Context, bucket Bucket) (Holds, error) {
	names, err := bucket.LifeObjects(ctx, holdsFolder)
	return holdsIn(names), err
}

// RecordedHolds returns the holds that were placed through this cluster, as of a few seconds ago. It never waits.
func (c *Client) RecordedHolds() Holds {
	holds := Holds{}
	for id, notice := range c.notices(holdNotice) {
		var topic segment.UUID
		if notice.Command != nil && topic.UnmarshalText([]byte(id)) == nil {
			holds[topic] = givenAt(notice)
		}
	}
	return holds
}

// knownHolds adds those that the bucket has last shown. It never waits.
func (c *Client) knownHolds() Holds {
	holds := c.RecordedHolds()
	if listed := c.listedHolds.Load(); listed != nil {
		maps.Copy(holds, *listed)
	}
	return holds
}

// Holds returns those of the bucket and of the metadata, with all that was acknowledged before the call.
func (c *Client) Holds(ctx context.Context) (Holds, error) {
	if _, err := c.syncedFirstShard(ctx); err != nil {
		return nil, err
	}
	holds, err := ReadHolds(ctx, c.opts.Bucket)
	maps.Copy(holds, c.RecordedHolds())
	return holds, err
}

// Hold places a hold on a topic, or completes one that was cut off. The notice comes first, as it needs no store.
func (c *Client) Hold(ctx context.Context, topic segment.UUID) error {
	if _, err := c.syncedFirstShard(ctx); err != nil {
		return err
	}
	if !c.RecordedHolds().Has(topic) {
		if err := c.giveNotice(ctx, holdNotice+topic.String(), time.Now()); err != nil {
			return err
		}
	}
	err := c.ConfirmStore(ctx)
	if err == nil {
		err = c.copyHoldsToStore(ctx)
	}
	if err != nil {
		return fmt.Errorf("this cluster holds the topic, but the bucket does not say so yet; run this again: %w", err)
	}
	return nil
}

// copyHoldsToStore writes the objects of the recorded holds that the store lacks, and looks for them in a listing.
func (c *Client) copyHoldsToStore(ctx context.Context) error {
	stored, err := ReadHolds(ctx, c.opts.Bucket)
	if err != nil {
		return err
	}
	for topic, since := range c.RecordedHolds() {
		if stored.Has(topic) {
			continue
		}
		name := fmt.Sprint(holdPrefix(topic), since.Unix())
		if err := c.opts.Bucket.PutLifeObject(ctx, name); err != nil {
			return err
		}
		listed, err := c.opts.Bucket.LifeObjects(ctx, name)
		if err != nil {
			return err
		}
		if len(listed) == 0 {
			return fmt.Errorf("the store took the hold of the topic %s, and does not list it; run `tierd doctor`", topic)
		}
	}
	return nil
}

// LiftHold removes both records of a hold. Another cluster that has placed one keeps its own notice.
func (c *Client) LiftHold(ctx context.Context, topic segment.UUID) error {
	if err := c.ConfirmStore(ctx); err != nil {
		return err
	}
	if err := c.CheckNotPaused(); err != nil { // A copy of the bucket may have the hold too.
		return err
	}
	names, err := c.opts.Bucket.LifeObjects(ctx, holdPrefix(topic))
	if err == nil {
		err = c.opts.Bucket.DeleteLifeObjects(ctx, names...)
	}
	if err != nil {
		return err
	}
	return c.liftNotice(ctx, holdNotice+topic.String())
}
