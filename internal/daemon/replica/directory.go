package replica

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// keysPerPage is how many keys one request of a listing brings, in most stores.
const keysPerPage = 1000

// pagesFor returns how many requests it takes to list that many keys.
func pagesFor(keys int) int { return keys/keysPerPage + 1 }

// A directory is what two listings show of the whole bucket: its topics, deleted or not, and its descriptors. It never changes.
type directory struct {
	nameByID map[segment.UUID]string
	// idsByName are sorted.
	idsByName map[string][]segment.UUID
	stamps    map[segment.Partition]rsm.Stamp
	// described has the partitions with a descriptor, by topic id.
	described map[segment.UUID][]segment.Partition
}

// cost returns how many requests it takes to list the directory again.
func (d *directory) cost() int { return pagesFor(len(d.nameByID)) + pagesFor(len(d.stamps)) }

func (v *bucketView) loadDirectory(ctx context.Context, _ *directory) (*directory, error) {
	d := &directory{idsByName: map[string][]segment.UUID{}, described: map[segment.UUID][]segment.Partition{}}
	var err error
	d.nameByID, err = v.bucket.TopicNames(ctx)
	if err != nil {
		return nil, err
	}
	d.stamps, err = v.bucket.DescriptorStamps(ctx)
	if err != nil {
		return nil, err
	}
	for p := range d.stamps {
		d.nameByID[p.TopicID] = p.Topic
		d.described[p.TopicID] = append(d.described[p.TopicID], p)
	}
	for id, name := range d.nameByID {
		d.idsByName[name] = append(d.idsByName[name], id)
	}
	for _, ids := range d.idsByName {
		slices.SortFunc(ids, compareIDs)
	}
	return d, nil
}

func compareIDs(a, b segment.UUID) int { return slices.Compare(a[:], b[:]) }

// applyDirectory invalidates what has changed between two directories, and drops what is gone. The old one may be nil.
func (v *bucketView) applyDirectory(old, d *directory) {
	v.recordNames(d)
	if old == nil {
		return
	}
	for p, stamp := range d.stamps {
		if old.stamps[p] != stamp {
			v.descriptorChanged(p)
		}
	}
	for p := range old.stamps {
		if _, exists := d.stamps[p]; !exists {
			v.descriptorChanged(p)
		}
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	for name, t := range v.topics {
		if !slices.Equal(old.idsByName[name], d.idsByName[name]) {
			t.invalidate()
		}
	}
	maps.DeleteFunc(v.topics, func(name string, _ *cached[topic]) bool { return d.idsByName[name] == nil })
	maps.DeleteFunc(v.logs, func(p segment.Partition, _ *cachedLog) bool { return d.nameByID[p.TopicID] == "" })
	maps.DeleteFunc(v.descriptors, func(p segment.Partition, _ *cached[catalog.Partition]) bool { return d.nameByID[p.TopicID] == "" })
}

// recordNames finds the names that more than one topic has had.
func (v *bucketView) recordNames(d *directory) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for id, name := range d.nameByID {
		first, seen := v.firstIDs[name]
		if !seen {
			v.firstIDs[name] = id
		} else if first != id {
			v.reusedNames[name] = true
		}
	}
}

// isNameReused reports whether the bucket has had several topics of that name since the read replica started.
func (v *bucketView) isNameReused(name string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.reusedNames[name]
}

// descriptorChanged invalidates the descriptor of p, and then all that was made from it.
func (v *bucketView) descriptorChanged(p segment.Partition) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if descriptor := v.descriptors[p]; descriptor != nil {
		descriptor.invalidate()
	}
	if t := v.topics[p.Topic]; t != nil {
		t.invalidate()
	}
	if log := v.logs[p]; log != nil {
		log.invalidate()
	}
}

// described returns p with its descriptor. It makes a request only if the directory shows one that has not been read yet.
func (v *bucketView) described(ctx context.Context, p segment.Partition) (catalog.Partition, error) {
	if _, exists := v.directory.peek().stamps[p]; !exists {
		return catalog.Partition{Partition: p}, nil
	}
	load := func(ctx context.Context, _ *catalog.Partition) (*catalog.Partition, error) {
		descriptor, err := v.bucket.ReadDescriptor(ctx, p)
		if err != nil && !errors.Is(err, segment.ErrCorrupt) {
			return nil, err
		}
		return &catalog.Partition{Partition: p, Descriptor: descriptor, DescriptorError: err}, nil
	}
	v.mu.Lock()
	c := v.descriptors[p]
	if c == nil {
		c = &cached[catalog.Partition]{loads: &v.loads, load: load}
		v.descriptors[p] = c
	}
	v.mu.Unlock()
	found, err := c.get(ctx)
	if err != nil {
		return catalog.Partition{}, err
	}
	if found.Descriptor == nil { // The listing shows one, so neither its damage nor its absence is kept.
		c.invalidate()
	}
	return *found, nil
}
