package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd/tierd/internal/lab"
)

const (
	ordersTopic = "orders"
	orders      = 1000
	// billedOrders is how many of them the group has read when the cluster is lost.
	billedOrders = 600
)

var demoBackup = lab.Settings{"rsm.config.backup.enable": "true", "rsm.config.backup.interval.ms": "1000"}

// bill reads orders in the group "billing", up to the one before an offset. It returns the first offset that it got.
func (d *demo) bill(ctx context.Context, end int64) (first int64, err error) {
	client, err := d.cluster.Client(kgo.ConsumeTopics(ordersTopic), kgo.ConsumerGroup("billing"), kgo.DisableAutoCommit())
	if err != nil {
		return 0, err
	}
	defer client.Close()
	first = -1
	for ctx.Err() == nil {
		for r := range client.PollFetches(ctx).RecordsAll() {
			if first < 0 {
				first = r.Offset
			}
			if r.Offset == end-1 {
				return first, client.CommitRecords(ctx, r)
			}
		}
	}
	return first, ctx.Err()
}

func (d *demo) takeOrders(ctx context.Context) error {
	fmt.Printf("\nWriting %d records to %s, which is not tiered\n", orders, ordersTopic)
	if _, err := lab.CreateTopic(ctx, d.client, ordersTopic, 1, nil); err != nil {
		return err
	}
	if err := lab.Produce(ctx, d.client, ordersTopic, 0, orders, nil); err != nil {
		return err
	}
	if _, err := d.bill(ctx, billedOrders); err != nil {
		return err
	}
	fmt.Printf("The group billing has read up to offset %d\n", billedOrders-1)
	since := time.Now()
	return lab.Poll(ctx, time.Minute, func(ctx context.Context) error { return checkPoint(ctx, d.broker(), since) })
}

func (d *demo) destroy(ctx context.Context) error {
	fmt.Println("\nKilling the cluster, and deleting its disks")
	d.client.Close()
	d.client = nil
	d.cluster.Kill()
	if err := os.RemoveAll(d.broker().Dir); err != nil {
		return err
	}
	fmt.Println("Starting an empty cluster on the same bucket")
	if err := d.startCluster(ctx); err != nil {
		return err
	}
	return lab.Poll(ctx, time.Minute, func(ctx context.Context) error {
		_, err := runTierd(ctx, d.broker().File(), "restore", "--all")
		return err
	})
}

func (d *demo) restore(ctx context.Context) error {
	fmt.Println("\n$ tierd restore --all --apply")
	cmd := exec.CommandContext(ctx, program(), "restore", "--all", "--apply", "--config", d.broker().File())
	cmd.Env = append(os.Environ(), lab.Environment...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stdout
	return cmd.Run()
}

func (d *demo) goOn(ctx context.Context) error {
	if err := errors.Join(d.cluster.Verify(ctx, demoTopic, 0, demoRecords), d.cluster.Verify(ctx, ordersTopic, 0, orders)); err != nil {
		return err
	}
	fmt.Printf("\nRead all %d records of both topics at their offsets: every byte matches\n", demoRecords+orders)
	first, err := d.bill(ctx, orders)
	if err != nil {
		return err
	}
	if first != billedOrders {
		return fmt.Errorf("the group billing goes on at offset %d, not %d", first, billedOrders)
	}
	fmt.Printf("The group billing goes on at offset %d\n", first)
	return nil
}
