package restore

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	"github.com/tierd/tierd/internal/site"
)

// patience is how long a daemon or a broker may take over one step.
const patience = time.Minute

// await calls step until it returns nil, and else returns its last error.
func await(ctx context.Context, patience time.Duration, step func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := step()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// A hold is the command's end of the talk with the daemons.
type hold struct {
	site  *site.Site
	topic string
	order order
}

// command gives an order, and waits until each broker with a seed has carried it out.
func (h *hold) command(ctx context.Context, step string) error {
	h.order.Step, h.order.Serial = step, rand.Text()
	if err := h.site.Metadata.SetHold(ctx, h.topic, marshal(h.order)); err != nil {
		return err
	}
	return await(ctx, patience, func() error {
		holds, err := h.site.Metadata.Holds(ctx, true)
		if err != nil {
			return err
		}
		for _, d := range h.order.Seeds {
			var r reply
			switch _ = json.Unmarshal(holds[h.topic].Replies[d.Broker], &r); { // a missing one has no serial
			case step == stepClear && !h.site.Cluster.Live(d.Broker): // it sets a seed aside when it starts
			case r.Serial != h.order.Serial:
				return fmt.Errorf("the daemon of broker %d has not replied; check that it runs, with tierd's metadata manager, and look for its errors in the log", d.Broker)
			case r.Error != "":
				return fmt.Errorf("broker %d: %s", d.Broker, r.Error)
			}
		}
		return nil
	})
}

func (h *hold) lift(ctx context.Context) error { return h.site.Metadata.SetHold(ctx, h.topic, nil) }
