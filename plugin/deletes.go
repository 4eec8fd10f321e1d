package plugin

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// warningPause keeps the log short: the broker deletes its segments one by one.
const warningPause = time.Minute

// delete records the broker's deletes, each with whether the topic's retention explains it now.
func (md *metadata) delete(ctx context.Context, p segment.Partition, updates ...rlmm.Update) error {
	unexplained, err := md.manager.Delete(ctx, p, md.broker.Retention, updates...)
	if len(unexplained) > 0 {
		md.deletes.warn(unexplained[0])
	}
	return err
}

// An unexplainedLog tells the broker's log of deletes that retention does not explain.
type unexplainedLog struct {
	log *slog.Logger

	mu     sync.Mutex
	warned map[segment.Partition]time.Time
}

func (l *unexplainedLog) warn(m segment.Metadata) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.warned, func(_ segment.Partition, at time.Time) bool { return time.Since(at) > warningPause })
	if _, warned := l.warned[m.ID.Partition]; warned {
		return
	}
	l.warned[m.ID.Partition] = time.Now()
	l.log.Warn("the broker deletes segments that the topic's retention does not explain, as after a DeleteRecords or a fault; "+
		"they stay in the bucket for delete.unexplained.grace.ms, and `tierd status` says how to restore or free them",
		"partition", m.ID.Partition, "from", m.StartOffset)
}
