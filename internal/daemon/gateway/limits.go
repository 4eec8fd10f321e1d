package gateway

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
)

const (
	// maxBucketReads is how many partitions get records from the bucket in one reply.
	maxBucketReads = 32
	// commonBatch is a little more than the largest batch that a broker takes by default. A larger one needs extra memory.
	commonBatch = 1<<20 + frameSlack
	// windowMemory is what the reader of the bucket holds during one read of common batches.
	windowMemory = 3 << 19
	// oneReadMemory is enough to serve one partition: a window, a buffer, and a first batch that does not fit in that.
	oneReadMemory = windowMemory + 2*commonBatch
)

// shareLimit hands out the request's limit in the order of the partitions, as if each that is read from the bucket
// used up its share. The reads must do with that much memory, and it returns how much they need.
func shareLimit(req *kmsg.FetchRequest, all []*partitionFetch, memory int64) (needed int64) {
	left := max(int(req.MaxBytes), 0)
	reads := 0
	isFirst := true
	needed = commonBatch // The first batch may be over its partition's limit.
	for _, f := range all {
		size := len(f.answer.RecordBatches)
		f.limit = 0
		f.atLeastOne = false
		room := memory - needed - windowMemory
		if f.fromBucket && reads < maxBucketReads && room >= bufferSize(0) {
			f.limit = max(0, min(int(f.request.PartitionMaxBytes), left))
			for bufferSize(f.limit) > room {
				f.limit /= 2
			}
			f.atLeastOne = isFirst
			size = f.limit
			reads++
		}
		if !f.hasNoShare() {
			needed += windowMemory + bufferSize(f.limit)
		}
		if f.fromBucket || size > 0 {
			isFirst = false
		}
		left = max(0, left-size)
	}
	return needed
}

// shareMemory gives the partitions their limits, as far as there is memory for them. It reports whether there is any.
func shareMemory(req *kmsg.FetchRequest, all []*partitionFetch, x *exchange) bool {
	// Even if no partition has a share, one may have to be read: see [server.readPartitions].
	wanted := max(shareLimit(req, all, math.MaxInt64), commonBatch+windowMemory+bufferSize(0))
	least := min(wanted, oneReadMemory)
	if x.extra > 0 { // No other read may take what has been reserved for a large batch.
		wanted = least
	}
	memory := x.use(least, wanted)
	shareLimit(req, all, memory)
	return memory > 0
}

// applyLimits is the broker's rule: the partitions use up the limit in their
// order, and only the first that has any records may send one batch that is over it.
func applyLimits(req *kmsg.FetchRequest, all []*partitionFetch) {
	left := max(int(req.MaxBytes), 0)
	isFirst := true
	for _, f := range all {
		if !f.hasRecords() {
			continue
		}
		limit := min(int(f.request.PartitionMaxBytes), left)
		f.answer.RecordBatches = batch.Within(f.answer.RecordBatches, limit, isFirst)
		if !f.hasRecords() {
			f.answer.AbortedTransactions = nil
		}
		isFirst = false
		left = max(0, left-len(f.answer.RecordBatches))
	}
}
