package main

import (
	"cmp"
	"context"

	"github.com/tierd/tierd/internal/bucket/keyuse"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/human"
)

// listKeys is `tierd ls --keys`.
func (f *lsFlags) listKeys(ctx context.Context, e *env.Env, out *report, args []string) error {
	topics, err := selectTopics(ctx, e, args, f.topicID)
	if err != nil {
		return err
	}
	var census keyuse.Census
	err = census.AddTopics(ctx, e.Bucket, topics, false)
	if err == nil && len(args) == 0 {
		err = census.AddBackups(ctx, e.Bucket)
	}
	if err != nil {
		return err
	}
	var isRefused bool
	out.columns("KEY PAIR", "IN THE RING", "NEEDED BY", "ID", "COUNT", "SIZE", "NEWEST")
	for _, use := range census.Uses() {
		inRing := "yes"
		switch {
		case use.KeyPair == "":
			inRing = "-"
		case use.Refusal != "":
			inRing = "NO"
			isRefused = true
		case use.KeyPair == e.Bucket.CurrentKeyPair():
			inRing = "yes, current"
		}
		out.object(use)
		if use.Topic == "" {
			out.row(cmp.Or(use.KeyPair, "(plain)"), inRing, "(backup)", use.Life, human.Count(use.Count, "object"), human.Bytes(use.Bytes), human.Time(use.Newest))
		} else {
			out.row(cmp.Or(use.KeyPair, "(plain)"), inRing, use.Topic, use.TopicID, human.Count(use.Count, "segment"), human.Bytes(use.Bytes), human.Time(use.Newest))
		}
	}
	if census.Uses() == nil {
		out.say("The bucket holds no segment%s.", e.Bucket.Where())
	}
	if isRefused {
		return errFound
	}
	return nil
}
