package gateway

import "time"

// A fetch that has live partitions gives its old ones only a moment. That is enough for common batches, as the client keeps
// its place in the queue, and downloads go on into the cache. A large batch may need more memory than is freed in a moment,
// or may not fit in the cache. So once one has been missed for a while, one fetch waits as if it had no live partition.

// starvationDelay is for how long a client's live partitions go before old ones that get nothing.
const starvationDelay = 3 * time.Second

// A missedBatch is a large batch that a reply has had to leave out. The zero value stands for none.
type missedBatch struct {
	partition partitionKey
	// due is when a fetch may wait for it.
	due time.Time
}

// takeDueBatch returns the partition for whose large batch this fetch is to wait, or nil.
func (r *oldReader) takeDueBatch() *partitionKey {
	if r.missed.due.IsZero() || time.Now().Before(r.missed.due) {
		return nil
	}
	r.missed.due = time.Time{}
	return new(r.missed.partition)
}

// waitsForLargeBatch reports whether the client's live partitions must wait in this fetch.
func (x *exchange) waitsForLargeBatch() bool { return x.awaited != nil }

// missLargeBatch lets a fetch wait for the partition after delay, unless a wait is planned already.
func (x *exchange) missLargeBatch(partition partitionKey, delay time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.reader.missed.due.IsZero() {
		x.reader.missed = missedBatch{partition: partition, due: time.Now().Add(delay)}
	}
}

// noteStoreWorks lets live partitions wait long for memory again, as a read has come to its end.
func (x *exchange) noteStoreWorks() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reader.heldUp = time.Time{}
}

// forgetLargeBatch calls off the wait for a partition that has been served.
func (x *exchange) forgetLargeBatch(partition partitionKey) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.reader.missed.partition == partition {
		x.reader.missed = missedBatch{}
	}
}

// delayAfterRefusal is the delay for a large batch whose memory was not free.
// A fetch that was to wait had not reserved that memory, and the next one will.
func (x *exchange) delayAfterRefusal() time.Duration {
	if x.waitsForLargeBatch() {
		return 0
	}
	return starvationDelay
}

// delayAfterLoad is the delay for a large batch whose download has not ended.
// If even a wait was in vain, the store is failing, and live partitions are left alone for longer.
func (s *server) delayAfterLoad(x *exchange) time.Duration {
	if x.waitsForLargeBatch() {
		return waitRetryFactor * s.ReadTimeout
	}
	return starvationDelay
}

// memoryPatience returns how long a fetch waits for its turn at the memory, and records a wait that holds up live partitions.
// Beside a large reply of the broker, even a common batch may need more than is freed in a moment.
// Until such a wait has led to a read, the store may be failing, so another is not allowed soon.
func (s *server) memoryPatience(x *exchange, mayHaveLive bool) time.Duration {
	if !mayHaveLive || x.waitsForLargeBatch() {
		return s.ReadTimeout / 2
	}
	reader := x.reader
	isStarved := !reader.waitingSince.IsZero() && time.Since(reader.waitingSince) > starvationDelay
	heldUpLately := time.Since(reader.heldUp) < waitRetryFactor*s.ReadTimeout
	if !isStarved || heldUpLately {
		return slowReadTimeout
	}
	reader.heldUp = time.Now()
	return s.ReadTimeout / 2
}
