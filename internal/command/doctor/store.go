package doctor

import (
	"context"
	"time"

	"github.com/tierd/tierd/rsm"
)

const inspectTimeout = 4 * time.Second

var statusOfLevel = map[rsm.Level]Status{rsm.Sound: OK, rsm.Unknown: Skip, rsm.Costly: Warn, rsm.Dangerous: Fail}

// checkStore takes the error of opening the bucket, if there was one. It reports whether the store works.
func (c *checker) checkStore(ctx context.Context, openErr error) bool {
	const check = "store"
	if c.Config.StorageError != nil {
		c.add(check, Skip, "it needs sound settings")
		return false
	}
	if openErr != nil {
		c.add(check, Fail, "%v", openErr)
		return false
	}
	if err := c.Probe(ctx, "doctor"); err != nil {
		c.add(check, Fail, "%v", err)
		c.add("lifecycle", Skip, "it needs the store")
		return false
	}
	c.add(check, OK, "%s passed a list, a put, a multipart upload, a ranged get and a delete", c.Config.Storage.Store)
	c.inspectBucket(ctx)
	c.checkKeys(ctx)
	c.purgeProbes(ctx)
	return true
}

// inspectBucket reports on the bucket's own settings, if its kind of store has any.
func (c *checker) inspectBucket(ctx context.Context) {
	inspector, ok := c.Store.(rsm.Inspector)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	for _, remark := range inspector.Inspect(ctx, c.Config.Storage.Bucket.Prefix) {
		c.add(remark.Subject, statusOfLevel[remark.Level], "%s", remark.Detail)
	}
}

// purgeProbes removes the old versions that a test of the store has left, which also shows whether the daemons can.
func (c *checker) purgeProbes(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	// The daemons finish what takes longer.
	if err := c.Bucket.PurgeProbes(ctx, c.Store); err != nil && ctx.Err() == nil {
		c.add("versions", Warn, "the probes leave old versions, which only a lifecycle rule removes: %v", err)
	}
}
