package rlmm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

func ExampleManager_Find() {
	client, err := kgo.NewClient(kgo.SeedBrokers("127.0.0.1:9092"))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	manager := rlmm.New(rlmm.NewTopic(client, rlmm.TopicOptions{}), rlmm.Options{BrokerID: 1})
	go manager.Run(ctx)

	switch m, found, err := manager.Find(ctx, segment.Partition{Topic: "orders"}, 0, 42); {
	case err != nil:
		fmt.Println("unsure, so ask again later:", err)
	case found:
		fmt.Println("offset 42 is in", m.ID)
	default:
		fmt.Println("offset 42 is not in the bucket")
	}
}
