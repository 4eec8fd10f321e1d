package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tierd/tierd/internal/audit"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/site"
	"github.com/tierd/tierd/segment"
)

func gcCommand() *cobra.Command {
	var ids []string
	var age string
	var c audit.Collector
	cmd := onSite(&cobra.Command{
		Use:   "gc",
		Short: "List garbage in the bucket, and remove it",
		Long: `List the garbage that the daemons have not removed: deleted topics and segments,
failed copies and unfinished uploads. --apply removes it.

What is young, in flight, another cluster's or merely unknown stays, as it may be
the only copy. --topic-id removes such objects too, but never one that this
cluster's metadata has in use.`,
		Example: "  tierd gc --config server.properties\n  tierd gc --topic-id KXzouFfuSVe81Oxi-UVyfA --apply --config server.properties",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, s *site.Site, out *report, _ []string) (err error) {
		c.Named = make([]segment.UUID, len(ids))
		for i, id := range ids {
			if err := c.Named[i].UnmarshalText([]byte(id)); err != nil {
				return err
			}
		}
		if c.OlderThan, err = human.ParseSpan(age); err != nil {
			return err
		}
		if err := s.Connect(ctx); err != nil {
			return err
		}
		c.Bucket, c.Metadata, c.Cluster, c.Grace = s.Bucket, s.Metadata, s.Cluster, s.Storage.DeleteGrace
		heaps, err := c.Collect(ctx)
		var garbage, bytes int64
		out.columns("VERDICT", "TOPIC", "ID", "SEGMENTS", "SIZE", "OPEN UPLOADS", "WHY")
		for _, h := range heaps {
			verdict := "keep"
			if h.Garbage {
				verdict, garbage, bytes = "garbage", garbage+h.Segments, bytes+h.Bytes
			}
			out.object(h)
			out.row(verdict, h.Topic, h.TopicID, h.Segments, human.Bytes(h.Bytes), h.Uploads, h.Reason)
		}
		switch {
		case err != nil:
		case garbage == 0:
			out.say("No garbage.")
		case c.Apply:
			out.say("Removed %s, %s.", human.Count(garbage, "segment"), human.Bytes(bytes))
		default:
			out.say("Nothing was removed. --apply removes %s, %s.", human.Count(garbage, "segment"), human.Bytes(bytes))
		}
		return failed(err)
	})
	cmd.Flags().StringSliceVar(&ids, "topic-id", nil, "also remove what is unknown under this topic `id`")
	cmd.Flags().StringVar(&age, "older-than", "24h", "leave unfinished copies that are younger than this `age`")
	cmd.Flags().BoolVar(&c.Apply, "apply", false, "remove the garbage")
	return cmd
}
