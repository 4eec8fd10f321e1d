package rlm

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// snapshotDelay is how long the broker is given to write the producer snapshot of a segment that it has just closed.
const snapshotDelay = time.Second

// copy stores the closed segment s.local[i]: it records the start, uploads, and records the finish.
func (w *worker) copy(ctx context.Context, led ledPartition, folder logdir.Folder, s state, i int) error {
	c, err := w.prepareCopy(led, folder, s, i)
	if err != nil {
		return err
	}
	if err := w.Metadata.Start(ctx, c.Metadata); err != nil {
		return err
	}
	err = w.Metadata.Upload(ctx, c.Metadata, func() error {
		if _, err := w.Bucket.Upload(ctx, c); err != nil {
			return err
		}
		// The broker must still lead. Had it become a follower meanwhile, it might have rewritten these files.
		_, _, err := w.broker.offsets(ctx, led)
		return err
	})
	if err != nil {
		return err
	}
	return w.Metadata.Finish(ctx, led.Partition, w.newUpdate(c.ID.UUID, segment.CopyFinished))
}

// prepareCopy gathers the metadata and the files of s.local[i], as a broker does for its plugin.
func (w *worker) prepareCopy(led ledPartition, folder logdir.Folder, s state, i int) (rsm.Copy, error) {
	local := s.local[i]
	end := s.local[i+1].base
	m := segment.Metadata{
		ID: segment.ID{Partition: led.Partition}, StartOffset: local.base, EndOffset: end - 1, Size: local.size,
		MaxTimestamp: local.maxTimestamp, BrokerID: w.BrokerID, EventTime: time.Now().UnixMilli(), TxnIndexEmpty: true,
	}
	_, _ = rand.Read(m.ID.UUID[:]) // It never fails.
	source := rsm.Source{
		Log:              folder.File(local.base, ".log"),
		OffsetIndex:      folder.File(local.base, ".index"),
		TimeIndex:        folder.File(local.base, ".timeindex"),
		ProducerSnapshot: folder.Snapshot(end),
		TransactionIndex: folder.TxnIndex(local.base),
		ClusterID:        led.clusterID,
	}
	isLastClosed := i == len(s.local)-2
	if source.ProducerSnapshot == "" && isLastClosed {
		time.Sleep(snapshotDelay)
		source.ProducerSnapshot = folder.Snapshot(end)
	}
	epochs, err := folder.EpochsOf(local.base, end, s.epochs)
	if err != nil {
		return rsm.Copy{}, err
	}
	m.Epochs = epochs
	source.LeaderEpochs = segment.FormatCheckpoint(s.epochsWithPrevious(m))
	return w.copier.NewCopy(m, source)
}

// epochsWithPrevious returns the epochs of m. If m is known to begin a new epoch,
// the epoch of the record before m comes first.
func (s state) epochsWithPrevious(m segment.Metadata) []segment.Epoch {
	for _, e := range slices.Concat(segment.StartsOf(s.epochs), s.history.EpochStarts) {
		if e.Epoch == m.Epochs[0].Epoch && e.Start == m.StartOffset {
			previous := segment.Epoch{Epoch: e.Previous, Start: e.Start - 1}
			return append([]segment.Epoch{previous}, m.Epochs...)
		}
	}
	return m.Epochs
}
