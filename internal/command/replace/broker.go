package replace

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/segment"
)

// MaxOffset stands for the end of a log.
const MaxOffset = math.MaxInt64

const (
	fetchTimeout = 15 * time.Second
	// anyEpoch in a fetch makes the broker check no leader epoch.
	anyEpoch = -1
)

// ErrNotOnBroker means that a broker has no record at an offset that its log reaches.
var ErrNotOnBroker = errors.New("the broker does not have these records")

// LeaderOf returns the broker that led p when the cluster was last described, or -1.
func (r *Replacer) LeaderOf(p segment.Partition) int32 {
	partitions := r.Cluster.Topics[p.Topic].Partitions
	if int(p.Index) >= len(partitions) {
		return -1
	}
	return partitions[p.Index].Leader
}

// LocalStart returns the first offset of p that is on the disk of a leader or a follower.
func (r *Replacer) LocalStart(ctx context.Context, broker int32, p segment.Partition) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	start := r.Admin.Offsets(ctx, admin.Query{Broker: broker, Place: r.Mode.LocalStart(), OfAnyReplica: true}, p)[0]
	return start.Offset, start.Err
}

// ReadBroker passes the batches that end within some offsets to use, from the log of a leader or a
// follower, until use fails. It ends at the high watermark that it first sees, and fails if that lies before the offsets end.
func (r *Replacer) ReadBroker(
	ctx context.Context, broker int32, p segment.Partition, offsets segment.Range, use func(segment.Batch, []byte) error,
) error {
	if broker < 0 {
		return fmt.Errorf("%s has no leader", p)
	}
	fetcher, err := r.Backup.NewFetcher(broker, 0)
	if err != nil {
		return err
	}
	defer fetcher.Close()
	for next := offsets.First; next <= offsets.Last; {
		batches, highWatermark, err := fetchOnce(ctx, fetcher, p, next)
		if offsets.Last == MaxOffset && err == nil {
			offsets.Last = highWatermark - 1
		}
		if err == nil && len(batches) == 0 && next <= offsets.Last {
			err = ErrNotOnBroker
		}
		if err != nil {
			return fmt.Errorf("read %s at offset %d from broker %d: %w", p, next, broker, err)
		}
		for len(batches) > 0 {
			b, _ := segment.ParseBatch(batches) // The fetch has checked them.
			if b.LastOffset > offsets.Last {
				return nil
			}
			if err := use(b, batches[:b.Size]); err != nil {
				return err
			}
			batches = batches[b.Size:]
			next = b.LastOffset + 1
		}
	}
	return nil
}

// fetchOnce returns whole batches of one leader epoch, whose CRCs have held.
func fetchOnce(ctx context.Context, fetcher admin.Fetcher, p segment.Partition, offset int64) (batches []byte, highWatermark int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	answers, err := fetcher.Fetch(ctx, map[segment.Partition]admin.FetchPosition{p: {Offset: offset, LastEpoch: anyEpoch, LeaderEpoch: anyEpoch}})
	answer := answers[p]
	if errors.Is(answer.Err, kerr.TopicAuthorizationFailed) {
		return nil, 0, fmt.Errorf("%w; allow tierd's principal to read the topic", answer.Err)
	}
	if err := errors.Join(err, answer.Err); err != nil {
		return nil, 0, err
	}
	pieces, err := journal.Split(journal.Cursor{Offset: offset, Epoch: journal.UnknownEpoch}, answer.Batches)
	if len(pieces) == 0 {
		return nil, answer.HighWatermark, err
	}
	return pieces[0].Batches, answer.HighWatermark, nil
}
