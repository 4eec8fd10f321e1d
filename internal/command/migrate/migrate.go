// Package migrate fills tierd's metadata: from Kafka's own metadata manager, or from the bucket.
//
// A partition is served only once the last of its metadata records is written, so a broker sees all its segments or none.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/internal/tiering"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// ErrNotSwitched means that some broker may still write with Kafka's metadata manager.
var ErrNotSwitched = errors.New("not every broker runs tierd's metadata manager")

// A Request is what the user asks for.
type Request struct {
	// FromBucket reads the manifests in the bucket, and not the topic of Kafka's metadata manager.
	FromBucket bool
	// AllowGaps imports a partition even if the bucket lacks offsets that the leader no longer has.
	AllowGaps bool
}

// A Plan is what an import records. Its JSON is that of `tierd import --json`.
type Plan struct {
	Partitions []Partition `json:"partitions"`
	// Left counts the segments of topics that no longer exist. They are for `tierd gc`.
	Left int `json:"segmentsOfDeletedTopics"`
	// Unchecked says why partitions could not be compared with their leaders. They are left out.
	Unchecked []string `json:"unchecked,omitempty"`

	env          *env.Env
	allowGaps    bool
	summaries    map[segment.Partition]rlmm.Summary
	restoreLocks map[string]rlmm.RestoreLock
}

// A Partition is what a [Plan] records of a partition that is not served yet.
type Partition struct {
	Topic    string `json:"topic"`
	Index    int32  `json:"partition"`
	Segments int    `json:"segments"`
	Bytes    int64  `json:"bytes"`
	// Missing are the offsets that neither its leader nor the bucket has.
	Missing []segment.Range `json:"missing,omitempty"`

	id       segment.Partition
	adoption rlmm.Adoption
}

// NewPlan works out an import, and changes nothing. The Env's cluster must have been reached.
func NewPlan(ctx context.Context, e *env.Env, r Request) (*Plan, error) {
	if r.AllowGaps && !r.FromBucket {
		return nil, errors.New("--allow-gaps is only for --from-bucket")
	}
	if err := checkManagers(ctx, e, r); err != nil {
		return nil, err
	}
	// The metadata is loaded after that check, as only then has Kafka's manager made its last write.
	if err := e.Load(ctx); err != nil {
		return nil, err
	}
	restoreLocks, err := e.Metadata.RecentRestoreLocks(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; a broker's daemon creates it when it starts", err)
	}
	// This check also finds a lost tail of the metadata that no daemon has seen yet.
	if err := e.Metadata.CheckStore(ctx); err != nil {
		return nil, err
	}
	summaries, err := e.Metadata.Summaries()
	if err != nil {
		return nil, err
	}
	p := &Plan{Partitions: []Partition{}, env: e, allowGaps: r.AllowGaps, summaries: summaries, restoreLocks: restoreLocks}
	if r.FromBucket {
		return p, p.planFromBucket(ctx)
	}
	if err := p.planFromPredecessor(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

// isWanted reports whether a partition is to be imported: its topic exists, it is not served yet, and no restore is filling it.
func (p *Plan) isWanted(id segment.Partition) bool {
	_, beingRestored := p.restoreLocks[id.Topic]
	return p.env.Cluster.Has(id) && !p.summaries[id].Served && !beingRestored
}

// checkManagers fails while a broker may still write with Kafka's metadata manager.
func checkManagers(ctx context.Context, e *env.Env, r Request) error {
	if e.Mode == tiering.Offload {
		if !r.FromBucket {
			return errors.New("offload mode has no metadata manager to import from; use --from-bucket")
		}
		return nil
	}
	for _, b := range e.Cluster.Brokers {
		settings, err := e.Admin.BrokerSettings(ctx, b.NodeID)
		if err != nil {
			return err
		}
		if settings.Get("remote.log.metadata.manager.class.name") != config.MetadataClass {
			return fmt.Errorf("%w: broker %d does not; switch it first", ErrNotSwitched, b.NodeID)
		}
	}
	// A broker that is down cannot be asked, and shows only in the replicas that it has.
	for name, topic := range e.Cluster.Topics {
		for _, partition := range topic.Partitions {
			for _, broker := range partition.Replicas {
				if !e.Cluster.Live(broker) {
					return fmt.Errorf("%w, for all that is known: broker %d is down, and has a replica of %s; start it, or move its replicas",
						ErrNotSwitched, broker, name)
				}
			}
		}
	}
	return nil
}

// planFromPredecessor adds the partitions that Kafka's own metadata manager knows.
func (p *Plan) planFromPredecessor(ctx context.Context) error {
	byName := func(a, b segment.Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	}
	var wanted []segment.Partition
	for _, id := range slices.SortedFunc(maps.Keys(p.summaries), byName) {
		summary := p.summaries[id]
		if !summary.Followed {
			continue
		}
		if !p.env.Cluster.Has(id) {
			p.Left += summary.Segments
		} else if p.isWanted(id) {
			wanted = append(wanted, id)
		}
	}
	for partition, err := range ordered.Map(ctx, ordered.Of(slices.Values(wanted)), catalog.ParallelReads, p.readFromPredecessor) {
		if err != nil {
			return err
		}
		p.Partitions = append(p.Partitions, partition)
	}
	return nil
}

func (p *Plan) readFromPredecessor(ctx context.Context, id segment.Partition) (Partition, error) {
	if p.env.Bucket != nil { // There is no bucket if the brokers have another storage manager.
		servedBefore, err := p.env.Bucket.HasDescriptor(ctx, id)
		if err != nil {
			return Partition{}, err
		}
		if servedBefore {
			return Partition{}, fmt.Errorf("tierd has served %s before, so %s is out of date; use --from-bucket", id, rlmm.PredecessorName)
		}
	}
	copies, err := p.env.Metadata.Copies(id)
	return newPartition(id, rlmm.Adoption{Segments: copies}, nil), err
}

func newPartition(id segment.Partition, adoption rlmm.Adoption, missing []segment.Range) Partition {
	partition := Partition{Topic: id.Topic, Index: id.Index, Missing: missing, id: id, adoption: adoption}
	for _, m := range adoption.Segments {
		if m.State == segment.CopyFinished {
			partition.Segments++
			partition.Bytes += m.Size
		}
	}
	return partition
}

// Apply records the plan's partitions. If it is cut off, a new plan holds what is left. Unless gaps
// are allowed, it leaves out the partitions with missing offsets, and fails once it has recorded the others.
func (p *Plan) Apply(ctx context.Context) error {
	var incomplete []Partition
	for _, partition := range p.Partitions {
		if partition.Missing != nil && !p.allowGaps {
			incomplete = append(incomplete, partition)
			continue
		}
		if err := p.env.Metadata.Adopt(ctx, partition.id, partition.adoption); err != nil {
			return err
		}
	}
	if incomplete != nil {
		return fmt.Errorf("did not import %s with missing offsets, such as %s. Check the bucket and key.prefix, and run this again; "+
			"if they have expired or are lost for good, add --allow-gaps", human.Count(len(incomplete), "partition"), incomplete[0].id)
	}
	if p.Unchecked != nil {
		return fmt.Errorf("did not import %s that could not be checked; run this again once they have leaders",
			human.Count(len(p.Unchecked), "partition"))
	}
	return p.env.Metadata.EndImport(ctx)
}
