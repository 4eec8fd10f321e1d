package gateway

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierd/tierd/internal/retry"
)

const (
	readCommitted = 1
	// slowReadTimeout is how long records that are ready to be sent wait for those of other partitions.
	slowReadTimeout = 200 * time.Millisecond
	// errorPause keeps a client from spinning: some retry a storage error at once.
	errorPause = 500 * time.Millisecond
	// sessionless is the session epoch of a fetch that opens no session.
	sessionless = -1
	// firstWithStorageError is the first version of Fetch whose clients know KAFKA_STORAGE_ERROR.
	firstWithStorageError = 6
)

// prepareFetch turns fetch sessions off. An incremental request omits the
// partitions that have not moved, and we could not fill in their errors.
func prepareFetch(req *kmsg.FetchRequest) {
	req.SessionID = 0
	// A request from an older session keeps its epoch. It thus stays incremental, and the broker refuses it.
	if req.SessionEpoch <= 0 {
		req.SessionEpoch = sessionless
	}
	req.MaxBytes = min(req.MaxBytes, maxFetchBytes)
}

// A partitionFetch is one partition of a request, with its answer.
type partitionFetch struct {
	key     partitionKey
	request kmsg.FetchRequestTopicPartition
	answer  *kmsg.FetchResponseTopicPartition

	// fromBucket says that the client may read the partition, and that the broker does not have the offset.
	// The fields below are only for such a partition.
	fromBucket bool
	// limit is the partition's share of the reply, in bytes. With atLeastOne, its first batch may be larger.
	limit      int
	atLeastOne bool
	snapshots  *snapshotSource
	// log is set once a snapshot has shown that the offset is to be read from the bucket.
	log     *logSnapshot
	outcome outcome
}

// An outcome says what has come of a read from the bucket.
type outcome int

const (
	unanswered outcome = iota // The partition has an error, or its records have not come in time.
	served                    // The answer has stored records.
	noRoom                    // The first batch is over the partition's limit.
	noneStored                // No record lies between the offset and the broker's first.
	skipped                   // The broker has no record either, so the answer's batch only takes the client to the end.
)

func (f *partitionFetch) hasRecords() bool { return len(f.answer.RecordBatches) > 0 }

// isLive reports whether the broker serves the partition itself.
func (f *partitionFetch) isLive() bool { return !f.fromBucket && f.answer.ErrorCode == 0 }

// hasNoShare reports whether the reply has no room for any batch of the partition.
func (f *partitionFetch) hasNoShare() bool { return f.limit == 0 && !f.atLeastOne }

// makesProgress reports whether the client's next fetch will differ, other than by a skip to the end.
func (f *partitionFetch) makesProgress() bool {
	return (f.hasRecords() && f.outcome != skipped) || f.answer.ErrorCode == kerr.OffsetOutOfRange.Code
}

// fail gives the answer an error, and like a broker says nothing of the log then.
func (f *partitionFetch) fail(code int16) {
	f.outcome = unanswered
	f.answer.ErrorCode = code
	f.answer.HighWatermark = -1
	f.answer.LastStableOffset = -1
	f.answer.LogStartOffset = -1
}

// pairUp returns the partitions in the order of the reply, which is the one in which the broker has read them.
func (s *server) pairUp(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) (all []*partitionFetch) {
	asked := map[partitionKey]kmsg.FetchRequestTopicPartition{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[partitionKey{TopicID: t.TopicID, Topic: t.Topic, Index: p.Partition}] = p
		}
	}
	for key, answer := range answersIn(resp) {
		fromBucket := answer.ErrorCode == s.notOnBroker.Code
		all = append(all, &partitionFetch{key: key, request: asked[key], answer: answer, fromBucket: fromBucket})
	}
	return all
}

// fillFetch turns the broker's reply into the one that it would have given with the whole log on its disk.
func (s *server) fillFetch(ctx context.Context, req *kmsg.FetchRequest, resp *kmsg.FetchResponse, x *exchange) (changed bool, err error) {
	if s.needsBucket(resp) {
		changed = true
		err = s.fillFromBucket(ctx, req, s.pairUp(req, resp), x)
	}
	if req.Version >= firstWithStorageError {
		return changed, err
	}
	for _, answer := range answersIn(resp) {
		if answer.ErrorCode == kerr.KafkaStorageError.Code {
			answer.ErrorCode = kerr.NotLeaderForPartition.Code
			changed = true
		}
	}
	return changed, err
}

func (s *server) needsBucket(resp *kmsg.FetchResponse) bool {
	for _, answer := range answersIn(resp) {
		if answer.ErrorCode == s.notOnBroker.Code {
			return true
		}
	}
	return false
}

// answersIn yields each partition of a reply, in order.
func answersIn(resp *kmsg.FetchResponse) iter.Seq2[partitionKey, *kmsg.FetchResponseTopicPartition] {
	return func(yield func(partitionKey, *kmsg.FetchResponseTopicPartition) bool) {
		for _, t := range resp.Topics {
			for i := range t.Partitions {
				answer := &t.Partitions[i]
				key := partitionKey{TopicID: t.TopicID, Topic: t.Topic, Index: answer.Partition}
				if !yield(key, answer) {
					return
				}
			}
		}
	}
}

// fillFromBucket answers for the partitions whose offsets the broker does not have.
func (s *server) fillFromBucket(ctx context.Context, req *kmsg.FetchRequest, all []*partitionFetch, x *exchange) error {
	recordBytes := shareLimit(req, all)
	// The records are held twice: as they are read, and in the frame.
	if err := x.reserveMore(2 * int64(recordBytes)); err != nil {
		return err
	}
	reading, stopReading := context.WithTimeout(ctx, s.ReadTimeout)
	defer stopReading()
	// A live partition's next records must not wait for the store for longer than they would for a broker.
	if slices.ContainsFunc(all, (*partitionFetch).isLive) {
		longestWait := time.Duration(req.MaxWaitMillis) * time.Millisecond
		timer := time.AfterFunc(max(longestWait, slowReadTimeout), stopReading)
		defer timer.Stop()
	}
	s.readPartitions(reading, stopReading, req, all, x)
	if err := s.refetchFromBroker(req, all, x); err != nil {
		return err
	}
	applyLimits(req, all)
	if !slices.ContainsFunc(all, (*partitionFetch).makesProgress) {
		retry.Sleep(reading, errorPause)
	}
	return nil
}

// readPartitions reads side by side. Once there is something to send, the other reads get only a moment, and
// then stop is called, which cancels ctx. That is no failure: their downloads go on, for the next fetch.
func (s *server) readPartitions(ctx context.Context, stop context.CancelFunc, req *kmsg.FetchRequest, all []*partitionFetch, x *exchange) {
	s.assignSnapshotSources(ctx, all)
	stopSoon := sync.OnceFunc(func() { time.AfterFunc(slowReadTimeout, stop) })
	if slices.ContainsFunc(all, (*partitionFetch).hasRecords) {
		stopSoon()
	}
	read := func(f *partitionFetch, buffer []byte) {
		err := s.readPartition(ctx, req, f, buffer)
		if f.outcome == served {
			stopSoon()
		} else if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			f.fail(s.reportFailure(err))
		}
	}

	var reads errgroup.Group
	reads.SetLimit(maxBucketReads)
	for _, f := range all {
		if !f.fromBucket {
			continue
		}
		f.answer.ErrorCode = 0
		f.answer.RecordBatches = []byte{}
		buffer := x.take(f.limit)
		reads.Go(func() error {
			read(f, buffer)
			return nil
		})
	}
	_ = reads.Wait() // They return no errors.

	// The partition that was to come first may have had nothing to send. Then the next may send a batch that is over its limit.
	first := slices.IndexFunc(all, func(f *partitionFetch) bool { return f.outcome != unanswered || f.hasRecords() })
	if first >= 0 && all[first].outcome == noRoom {
		all[first].atLeastOne = true
		read(all[first], nil)
	}
}
