package rlmm

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/tierd/tierd/segment"
)

// keepObjectTimeout is how long the restores of a life that has fallen silent still protect their sources.
const keepObjectTimeout = 24 * time.Hour

// A keepObject is an empty object whose name says that a restore copies from a topic, so that nothing of that
// topic may be removed. It lies in the bucket, as the sweeper of that topic may belong to another cluster.
type keepObject struct {
	name string
	// source is the id of the topic that is copied from.
	source segment.UUID
	// target is a digest of the topic name that the restore has locked.
	target string
}

func targetDigest(topic string) string {
	sum := sha256.Sum256([]byte(topic))
	return fmt.Sprintf("%x", sum[:8])
}

// KeepSource makes every sweeper and gc leave the objects of source alone, for
// as long as the name topic has a restore lock. That lock must be in place.
func (c *Client) KeepSource(ctx context.Context, topic string, source segment.UUID) error {
	if err := c.ConfirmStore(ctx); err != nil {
		return err
	}
	if err := c.CheckNotPaused(); err != nil {
		return err
	}
	life, err := readLife(ctx, c.opts.Bucket, c.Life())
	if err != nil {
		return err
	}
	if life.Heartbeat.IsZero() { // With no heartbeat, the keep object would never time out.
		if err := c.writeHeartbeat(ctx, life); err != nil {
			return err
		}
	}
	name := fmt.Sprintf(keepFormat, source, targetDigest(topic), rand.Text())
	return c.opts.Bucket.PutLifeObject(ctx, lifeFolder(c.Life())+name)
}

// ReleaseSources undoes [Client.KeepSource] for the restore locks that have been lifted. The daemons do so too, each minute.
func (c *Client) ReleaseSources(ctx context.Context) error {
	life, err := readLife(ctx, c.opts.Bucket, c.Life())
	if err != nil {
		return err
	}
	return c.releaseSources(ctx, life)
}

// releaseSources reads the restore locks after life was listed. A keep object is younger than its lock, so no lock is missed.
func (c *Client) releaseSources(ctx context.Context, life *Life) error {
	if len(life.keepObjects) == 0 {
		return nil
	}
	locks, err := c.RestoreLocks(ctx)
	if err != nil {
		return err
	}
	locked := map[string]bool{}
	for topic := range locks {
		locked[targetDigest(topic)] = true
	}
	var obsolete []string
	for _, k := range life.keepObjects {
		if !locked[k.target] {
			obsolete = append(obsolete, k.name)
		}
	}
	return c.opts.Bucket.DeleteLifeObjects(ctx, obsolete...)
}

// KeptSources returns the ids of the topics that restores are copying from.
func (p Protections) KeptSources() map[segment.UUID]bool {
	sources := map[segment.UUID]bool{}
	for _, life := range p.Lives {
		if !life.Heartbeat.IsZero() && time.Since(life.Heartbeat) > keepObjectTimeout {
			continue
		}
		for _, k := range life.keepObjects {
			sources[k.source] = true
		}
	}
	return sources
}
