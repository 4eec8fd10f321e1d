package doctor

import (
	"context"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/keyuse"
)

// keysTimeout bounds the reading of manifests, of which a large bucket has millions.
const keysTimeout = 6 * time.Second

// checkKeys fails for each key pair that stored objects need, and that the ring lacks. It begins with each partition's oldest segment.
func (c *checker) checkKeys(ctx context.Context) {
	const check = "keys"
	ctx, cancel := context.WithTimeout(ctx, keysTimeout)
	defer cancel()
	var census keyuse.Census
	topics, err := catalog.Topics(ctx, c.Bucket, "")
	for _, step := range []func() error{
		func() error { return census.AddTopics(ctx, c.Bucket, topics, true) },
		func() error { return census.AddTopics(ctx, c.Bucket, topics, false) },
		func() error { return census.AddBackups(ctx, c.Bucket) },
	} {
		if err == nil {
			err = step()
		}
	}
	uses := census.Uses()
	refused := slices.DeleteFunc(slices.Clone(uses), func(u keyuse.Use) bool { return u.Refusal == "" })
	for _, use := range refused[:min(len(refused), maxListed)] {
		c.add(check, Fail, "%s cannot be decrypted: %s; `tierd ls --keys` shows all that needs it", use.Place(), use.Refusal)
	}
	isEncrypted := func(u keyuse.Use) bool { return u.KeyPair != "" }
	switch {
	case len(refused) > 0 || (c.Bucket.CurrentKeyPair() == "" && !slices.ContainsFunc(uses, isEncrypted)):
	case err == nil:
		c.add(check, OK, "the key ring opens every stored segment, and every backup")
	case ctx.Err() != nil:
		c.add(check, Skip, "the key ring opens all that could be read in %v; `tierd ls --keys` reads the rest", keysTimeout)
	default:
		c.add(check, Warn, "cannot tell whether the key ring opens all that is stored: %v", err)
	}
}
