package rlm_test

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/rlm"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
)

func ExampleRun() {
	var (
		ctx    context.Context
		client *kgo.Client // of the inter-broker listener
		bucket *rsm.Bucket
	)
	metadata := rlmm.New(rlmm.NewTopic(client, rlmm.TopicOptions{}), rlmm.Options{BrokerID: 1, Bucket: bucket, Offload: true})
	go metadata.Run(ctx)
	log.Println(rlm.Run(ctx, rlm.Options{BrokerID: 1, LogDirs: []string{"/var/lib/kafka"}, Client: client, Metadata: metadata, Bucket: bucket}))
}
