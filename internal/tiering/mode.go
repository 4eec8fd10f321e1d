// Package tiering puts what a broker says of its partitions beside what the metadata says of them.
//
// How to read the broker's answers depends on the [Mode]: with the plugin, the broker knows the stored
// records too, and in offload mode it knows only its own disk. Those differences live here, so that
// reports and commands need not ask which mode it is.
package tiering

import (
	"context"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A Mode is one of the two ways in which a broker is tiered: [Plugin] or [Offload].
type Mode interface {
	// Tiers reports whether a topic asks to be tiered, and can be.
	Tiers(topic admin.Settings) bool
	// TurnOn changes the settings of a new topic so that it is tiered.
	TurnOn(settings map[string]string)
	// TurnOff changes the settings of a new topic so that it is not tiered. It sets a value, and does not only remove one:
	// a broker that restarts may give a topic the settings of a deleted one of the same name, unless it has its own.
	TurnOff(settings map[string]string)
	// Wrote reports whether a partition with this descriptor was tiered in this mode.
	Wrote(d rsm.Descriptor) bool

	// LocalStart returns what to ask a leader for, to learn the first offset on its disk.
	LocalStart() admin.Place
	// LogStart returns the first offset of p that has not been deleted, given the one that tierd has recorded.
	LogStart(ctx context.Context, client admin.Client, p segment.Partition, recorded int64) (int64, error)
	// FirstKept returns the first offset of a partition that readers can get, given its leader's log start and what is recorded of it.
	// It reports false if that takes metadata which the partition lacks for now.
	FirstKept(topic admin.Settings, brokerStart int64, recorded rlmm.Summary) (offset int64, isKnown bool)
	// SetLogStart tells the leader of a partition that is being restored where its whole log starts, if leaders keep that.
	// The request goes by the topic's name, so check is called just before it, and its error is returned.
	SetLogStart(ctx context.Context, client admin.Client, p segment.Partition, offset int64, check func() error) error
	// StoredOnly returns the offsets of p that its leader no longer has on its disk, and that the bucket must have.
	// With none, First is above Last. If it is not known where they begin, First is -1.
	StoredOnly(ctx context.Context, client admin.Client, bucket *rsm.Bucket, p segment.Partition) (segment.Range, error)

	// servesUntiered reports whether p still has stored records to serve, though its topic is not tiered.
	servesUntiered(ctx context.Context, metadata Metadata, p segment.Partition) bool
	// complete sets the fields of a snapshot's partitions that depend on the mode.
	complete(ctx context.Context, client admin.Client, partitions []*Partition)
	// checkServed returns why tierd refuses a partition that has a claim, or nil.
	checkServed(ctx context.Context, b Broker, metadata Metadata, p *Partition) error
}

// These are the two modes.
var (
	// Plugin is the mode of a broker whose remote log manager calls tierd.
	Plugin Mode = pluginMode{}
	// Offload is the mode of a broker with tiered storage off, which tierd copies from and trims.
	Offload Mode = offloadMode{}
)

// askLeader asks the leader of p for the offset of one place in its log.
func askLeader(ctx context.Context, client admin.Client, p segment.Partition, place admin.Place) admin.Offset {
	return client.Offsets(ctx, admin.Query{Broker: admin.AnyBroker, Place: place}, p)[0]
}
