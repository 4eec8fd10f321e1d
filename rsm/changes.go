package rsm

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tierd/tierd/segment"
)

// A change list tells readers of the bucket what one daemon has changed in the last minutes, so that they need not
// list every partition. It is only a hint. Each run of a daemon has its own, which is named
//
//	<prefix>tierd-changes/v1/<writer's id>.json.zst
const (
	changesFolder = "tierd-changes/v1/"

	// ChangesVersion is that of a change list.
	ChangesVersion = 1
	// ChangeRetention is how long a change stays in its list, at least. A reader that pauses for longer may miss it.
	ChangeRetention = 2 * time.Minute
	// ChangeSpacing is the least time between two writes of one list. A listing gives whole seconds, and must tell them apart.
	ChangeSpacing = 2 * time.Second
)

// A ChangeKind says what has happened to a partition.
type ChangeKind string

// The kinds of change.
const (
	SegmentsAdded     ChangeKind = "added"
	SegmentsRemoved   ChangeKind = "removed"
	DescriptorChanged ChangeKind = "descriptor"
)

// A Change is something that has happened to the objects of a partition.
type Change struct {
	// Partition has no topic name in a change that was read from a list.
	Partition segment.Partition
	Kind      ChangeKind
	// Starts spans the start offsets of the segments that were added or removed.
	Starts segment.Range
	// Serial rises from each change of a list to the next.
	Serial int64
}

// Observe makes b call observe after each change that it makes to a partition. Calls may overlap, and must not block.
func (b *Bucket) Observe(observe func(Change)) { b.observer.Store(&observe) }

func (b *Bucket) notify(p segment.Partition, kind ChangeKind, start int64) {
	if observe := b.observer.Load(); observe != nil {
		(*observe)(Change{Partition: p, Kind: kind, Starts: segment.Range{First: start, Last: start}})
	}
}

// changesJSON is the stored change list; docs/formats.md describes it.
type changesJSON struct {
	Version  int          `json:"version"`
	Changes  []changeJSON `json:"changes"`
	Checksum string       `json:"crc32c"`
}

type changeJSON struct {
	Serial    int64        `json:"serial"`
	TopicID   segment.UUID `json:"topicId"`
	Partition int32        `json:"partition"`
	Kind      ChangeKind   `json:"kind"`
	First     int64        `json:"first"`
	Last      int64        `json:"last"`
}

func (b *Bucket) changesKey(writer segment.UUID) string {
	return b.prefix + changesFolder + writer.String() + packedSuffix
}

// WriteChanges replaces the change list of a writer.
func (b *Bucket) WriteChanges(ctx context.Context, writer segment.UUID, changes []Change) error {
	stored := changesJSON{Version: ChangesVersion, Checksum: blankChecksum}
	for _, c := range changes {
		stored.Changes = append(stored.Changes, changeJSON{
			Serial: c.Serial, TopicID: c.Partition.TopicID, Partition: c.Partition.Index, Kind: c.Kind, First: c.Starts.First, Last: c.Starts.Last,
		})
	}
	return b.putPacked(ctx, b.changesKey(writer), stored)
}

// ReadChanges returns the change list of a writer. It returns none if the list is gone, damaged or of an unknown version.
func (b *Bucket) ReadChanges(ctx context.Context, writer segment.UUID) (changes []Change, err error) {
	var stored changesJSON
	err = b.getPacked(ctx, b.changesKey(writer), &stored)
	if err != nil && !isUnusable(err) {
		return nil, err
	}
	if err != nil || stored.Version != ChangesVersion {
		return nil, nil
	}
	for _, c := range stored.Changes {
		p := segment.Partition{TopicID: c.TopicID, Index: c.Partition}
		changes = append(changes, Change{Partition: p, Kind: c.Kind, Starts: segment.Range{First: c.First, Last: c.Last}, Serial: c.Serial})
	}
	return changes, nil
}

// A Stamp is what a listing shows of an object that is overwritten. It differs between writes that lie seconds apart.
type Stamp struct {
	Size int64
	// Modified is in Unix milliseconds, or 0 if the store does not say.
	Modified int64
}

func stampOf(o Object) Stamp {
	if o.Modified.IsZero() {
		return Stamp{Size: o.Size}
	}
	return Stamp{Size: o.Size, Modified: o.Modified.UnixMilli()}
}

// ChangeLists returns the stamp of each writer's change list.
func (b *Bucket) ChangeLists(ctx context.Context) (map[segment.UUID]Stamp, error) {
	folder := b.prefix + changesFolder
	stamps := map[segment.UUID]Stamp{}
	for o, err := range b.store.List(ctx, folder, "") {
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", b.shown(folder), err)
		}
		var writer segment.UUID
		name := strings.TrimSuffix(o.Key[len(folder):], packedSuffix)
		_ = writer.UnmarshalText([]byte(name)) // A bad id fails the comparison below.
		if b.changesKey(writer) == o.Key {
			stamps[writer] = stampOf(o)
		}
	}
	return stamps, nil
}

// DeleteChanges removes the change lists of writers. It succeeds for those that have none.
func (b *Bucket) DeleteChanges(ctx context.Context, writers ...segment.UUID) error {
	if len(writers) == 0 {
		return nil
	}
	keys := make([]string, len(writers))
	for i, writer := range writers {
		keys[i] = b.changesKey(writer)
	}
	if err := b.store.Delete(ctx, keys); err != nil {
		return fmt.Errorf("delete from %s: %w", b.shown(b.prefix+changesFolder), err)
	}
	return nil
}
