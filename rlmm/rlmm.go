// Package rlmm keeps the metadata of stored segments in a compacted Kafka
// topic, and answers a broker's questions about it.
//
// A broker believes an empty answer: it raises the log start, and deletes all
// below. So unsure is an error, never an empty answer. An answer that says
// "nothing" comes from a view that was brought up to date after the question was
// asked, unless nobody else can have written: see [Manager.ListRecent]. And
// a partition is served only once its part of the bucket has been found to hold
// nothing that the topic does not know.
//
// Nothing is deleted without a record that says so, and the record stays until
// the objects are gone. No single source is trusted: the store must show that
// it is this cluster's, the topic that it has lost nothing, and retention must
// explain a delete, or the objects stay for a grace.
//
// # Client and Manager
//
// A [Client] does nothing in the background, and is all that a command needs.
// A [Manager] serves a broker. It embeds a Client, and adds what needs [Manager.Run]:
// claiming partitions, and so every query that begins to tier one; the broker's
// copies and deletes; and sweeping.
//
// # Words
//
//   - A shard is a partition of the metadata topic. A "partition" is always a user's.
//   - A copy is one upload of one segment. It is open from its start record until it is finished or abandoned.
//   - A claim is the record that a partition was checked against the bucket. Without one, the partition is not served.
//   - A life is one incarnation of a cluster, named by the id of its metadata topic. See [Life].
//   - The binding is the record that ties the metadata to one store. It names the marker, an object in that store.
//   - An end object tells the bucket how far a shard has reached, so that the loss of the shard's tail shows.
//   - A keep object tells every cluster's sweeper that a restore copies from a topic.
//   - An offset record says something of a partition's offsets in offload mode, such as where its log starts.
//   - A replacement is a copy that takes the place of a finished one, which is then superseded. See [Client.Replace].
//   - A notice is a record for all daemons: of a pause, of a hold, or of a command that calls them.
//   - The predecessor is the topic of Kafka's own metadata manager, which answers until it is imported.
package rlmm

import (
	"context"
	"errors"
	"time"

	"github.com/tierd/tierd/segment"
)

// ErrNotReady means that an answer would not be sure. The caller
// must try again later, and conclude nothing.
var ErrNotReady = errors.New("segment metadata is not ready")

const (
	// pollInterval is the pause between two reads of the topic, and between two rounds of most other background work.
	pollInterval = 2 * time.Second
	// parallelShards is how many shards are read at once.
	parallelShards = 8
	// maxEvents is the most records in one write, which must fit a record batch.
	maxEvents = 2000
)

// Options configure a [Manager] or a [Client].
type Options struct {
	// BrokerID is the broker that a Manager serves. A Client has none.
	BrokerID int32
	// Bucket is where the segments are. If it is nil, another storage manager
	// owns them: nothing is swept, and the broker's deletes take their usual course.
	Bucket Bucket
	// Offload says that the broker has no plugin. A partition stays in the mode that first tiered it.
	Offload bool
	// DeleteGrace is how long a deleted segment's objects stay.
	DeleteGrace time.Duration
	// UnexplainedGrace is how long they stay if retention does not explain the
	// delete. The default is DefaultUnexplainedGrace, and a negative value means none.
	UnexplainedGrace time.Duration
	// Tiered, if set, returns the offsets of p that its leader believes to be only in a
	// store. A partition is not claimed while one of them has no segment.
	Tiered func(ctx context.Context, p segment.Partition) (segment.Range, error)
	// Predecessor, if set, is the topic of Kafka's own metadata manager. If it has
	// records, it answers all queries until the import, and writes are refused.
	Predecessor Log
	// Report is told the outcome of each round of background work, with a nil
	// error for a success. The default logs failures.
	Report func(work string, err error)
}
