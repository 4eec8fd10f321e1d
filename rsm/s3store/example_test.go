package s3store_test

import (
	"context"
	"log"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/s3store"
)

func ExampleNew() {
	ctx := context.Background()
	store, err := s3store.New(ctx, s3store.Options{Bucket: "kafka-tiered", Endpoint: "http://127.0.0.1:9000", PathStyle: true})
	if err != nil {
		log.Fatal(err)
	}
	bucket, err := rsm.New(store, rsm.Options{})
	if err != nil {
		log.Fatal(err)
	}
	log.Println(bucket.Probe(ctx, "example"))
}
