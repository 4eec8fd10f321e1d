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
	// waitRetryFactor is for how many read timeouts live partitions wait for no slow snapshot or large batch, after one has failed.
	waitRetryFactor = 6
	// firstWithStorageError is the first version of Fetch whose clients know KAFKA_STORAGE_ERROR.
	firstWithStorageError = 6
)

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

// mayBeStored reports whether the partition's offset has not been found to be out of range.
func (f *partitionFetch) mayBeStored() bool {
	return f.fromBucket && f.answer.ErrorCode != kerr.OffsetOutOfRange.Code
}

// lacksSnapshot reports whether the partition's read was stopped before it had a snapshot.
func (f *partitionFetch) lacksSnapshot() bool {
	return f.fromBucket && f.log == nil && f.answer.ErrorCode == 0
}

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

// pairUp returns the partitions of a reply in the order in which they share its limit. Outside a session, that
// is the one in which the broker has read them.
func (s *server) pairUp(req *kmsg.FetchRequest, resp *kmsg.FetchResponse, session *fetchSession) (all []*partitionFetch, err error) {
	var asked map[partitionKey]*sessionPartition
	if session != nil {
		asked = session.partitions
	} else {
		asked = map[partitionKey]*sessionPartition{}
		for key, request := range partitionsIn(req) {
			asked[key] = &sessionPartition{request: request}
		}
	}
	for key, answer := range answersIn(resp) {
		if asked[key] == nil {
			return nil, errOutOfStep
		}
		fromBucket := answer.ErrorCode == s.notOnBroker.Code
		all = append(all, &partitionFetch{key: key, request: asked[key].request, answer: answer, fromBucket: fromBucket})
	}
	if session != nil {
		session.sort(all)
	}
	return all, nil
}

// fillFetch turns the broker's reply into the one that it would have given with the whole log on its disk.
func (s *server) fillFetch(ctx context.Context, req *kmsg.FetchRequest, resp *kmsg.FetchResponse, x *exchange) (changed bool, err error) {
	if s.needsBucket(resp) {
		changed = true
		err = s.fillFromBucket(ctx, req, resp, x)
	} else {
		x.reader.setActive(false)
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

// partitionsIn yields each partition that a request names, in order.
func partitionsIn(req *kmsg.FetchRequest) iter.Seq2[partitionKey, kmsg.FetchRequestTopicPartition] {
	return func(yield func(partitionKey, kmsg.FetchRequestTopicPartition) bool) {
		for _, t := range req.Topics {
			for _, p := range t.Partitions {
				if !yield(partitionKey{TopicID: t.TopicID, Topic: t.Topic, Index: p.Partition}, p) {
					return
				}
			}
		}
	}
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
func (s *server) fillFromBucket(ctx context.Context, req *kmsg.FetchRequest, resp *kmsg.FetchResponse, x *exchange) error {
	all, err := s.pairUp(req, resp, x.session)
	if err != nil {
		return err
	}
	reading, stopReading := context.WithTimeout(ctx, s.ReadTimeout)
	defer stopReading()

	// In a session, the broker leaves out the live partitions that have nothing new.
	omitsSome := x.session != nil && len(all) < len(x.session.partitions)
	hasLive := omitsSome || slices.ContainsFunc(all, (*partitionFetch).isLive)
	x.awaitTurn(reading, 0, s.memoryPatience(x, hasLive))
	hasMemory := shareMemory(req, all, x)
	for _, f := range all {
		if f.fromBucket {
			f.answer.ErrorCode = 0
			f.answer.RecordBatches = []byte{}
		}
	}
	if !hasMemory && x.reader.active { // A crowd that waits for its turn must not keep the brokers busy with lookups.
		return nil
	}

	s.assignSnapshotSources(reading, all)
	if hasLive && !x.waitsForLargeBatch() {
		s.awaitSlowSnapshots(reading, all, x.reader)
		// A live partition's next records must not wait for the store for longer than they would for a broker.
		longestWait := time.Duration(req.MaxWaitMillis) * time.Millisecond
		timer := time.AfterFunc(max(longestWait, slowReadTimeout), stopReading)
		defer timer.Stop()
	}
	s.readPartitions(reading, stopReading, req, all, x)
	// The partition that was to come first may have had nothing to send. Then the next may send a batch that is over its limit.
	first := slices.IndexFunc(all, func(f *partitionFetch) bool { return f.outcome != unanswered || f.hasRecords() })
	if hasMemory && first >= 0 && all[first].outcome == noRoom {
		all[first].atLeastOne = true
		s.readOrFail(reading, req, all[first], x)
	}
	if slices.ContainsFunc(all, (*partitionFetch).lacksSnapshot) {
		x.reader.hasSlowSnapshots = true
	}
	x.endReads()
	if err := s.refetchFromBroker(req, all, x); err != nil {
		return err
	}
	applyLimits(req, all)
	x.shrink()
	x.reader.setActive(slices.ContainsFunc(all, (*partitionFetch).mayBeStored))
	if x.session != nil {
		x.session.rotate(all)
	}

	// A client that has lacked memory cannot spin, as its next fetch waits for that.
	isStuck := !x.wasRefused && !slices.ContainsFunc(all, (*partitionFetch).makesProgress)
	if isStuck {
		retry.Sleep(reading, errorPause)
	}
	return nil
}

// awaitSlowSnapshots takes the snapshots for the reads, if live partitions have left too little time for that before.
// Unlike a download, a snapshot ends with its fetch, so on a busy broker the client would never get old records.
// Once one fails, live partitions do not wait for another for a while.
func (s *server) awaitSlowSnapshots(ctx context.Context, all []*partitionFetch, reader *oldReader) {
	failedLately := time.Since(reader.snapshotFailed) < waitRetryFactor*s.ReadTimeout
	if !reader.hasSlowSnapshots || failedLately {
		return
	}
	for _, f := range all {
		if f.hasNoShare() {
			continue
		}
		if _, err := s.snapshotFor(ctx, f); err != nil { // The read meets the error again, and reports it.
			reader.snapshotFailed = time.Now()
			return
		}
	}
}

// readPartitions reads side by side. Once there is something to send, the other reads get only a moment, and
// then stop is called, which cancels ctx. That is no failure: their downloads go on, for the next fetch.
// In a fetch that waits for a large batch, that moment begins when the read of its partition ends.
// A partition for which there is no memory gets only its offsets, or its error.
func (s *server) readPartitions(ctx context.Context, stop context.CancelFunc, req *kmsg.FetchRequest, all []*partitionFetch, x *exchange) {
	stopSoon := sync.OnceFunc(func() { time.AfterFunc(slowReadTimeout, stop) })
	isAwaited := func(f *partitionFetch) bool { return x.waitsForLargeBatch() && f.fromBucket && f.key == *x.awaited }
	awaitsOne := slices.ContainsFunc(all, isAwaited)
	if !awaitsOne && slices.ContainsFunc(all, (*partitionFetch).hasRecords) {
		stopSoon()
	}
	var reads errgroup.Group
	reads.SetLimit(maxBucketReads)
	for _, f := range all {
		if !f.fromBucket {
			continue
		}
		reads.Go(func() error {
			s.readOrFail(ctx, req, f, x)
			endsWait := isAwaited(f) || (!awaitsOne && f.outcome == served)
			if endsWait {
				stopSoon()
			}
			return nil
		})
	}
	_ = reads.Wait() // They return no errors.
}

// readOrFail gives the answer an error if the read fails, unless it has only been stopped.
func (s *server) readOrFail(ctx context.Context, req *kmsg.FetchRequest, f *partitionFetch, x *exchange) {
	err := s.readPartition(ctx, req, f, x)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		f.fail(s.reportFailure(err))
	}
}
