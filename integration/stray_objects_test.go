package integration

import (
	"path"
	"testing"
)

func (r *rig) copyObject(t *testing.T, from, to string) {
	t.Helper()
	data, err := r.bucket.Get(t.Context(), from)
	check(t, err)
	check(t, r.bucket.Put(t.Context(), to, data))
}

// Someone saves a manifest in a folder that is named by the date.
func (r *rig) strayFolderIsNoPartition(t *testing.T) {
	const topic = "dated"
	prefix := r.tier(t, topic, 3_000)
	end := r.storedEnd(t, topic)
	manifest := r.keysOf(t, prefix, ".rsm-manifest")[0]
	r.copyObject(t, manifest, prefix+"20261227/"+path.Base(manifest))

	// This comes first, as a replica that believed the folder would take all the memory of the machine.
	type listed struct {
		Topic      string
		Partitions int
	}
	partitions := map[string]int{}
	for _, l := range lines[listed](t, r.bucketOnly(t), 0, "ls") {
		partitions[l.Topic] = l.Partitions
	}
	if partitions[topic] != 1 {
		t.Fatalf("ls counts %d partitions", partitions[topic])
	}

	if got := lines[line](t, r.bucketOnly(t), 0, "cat", topic); int64(len(got)) != end {
		t.Errorf("cat gave %d of %d records", len(got), end)
	}
	replica := r.startReplicas(t)
	replica.verify(t, topic, 0, end)
	served, err := replica.describe(bounded(t), topic)
	if err != nil || len(served) != 1 {
		t.Errorf("the replica serves %d partitions: %v", len(served), err)
	}
}

func (r *rig) junkManifestHidesNoEarlierRecord(t *testing.T) {
	const topic = "littered"
	prefix := r.tier(t, topic, 5_000)
	manifest := r.keysOf(t, prefix, ".rsm-manifest")[2]
	junkFrom := startOf(manifest)
	r.harm(t, manifest, func([]byte) []byte { return []byte("junk") })

	var before int64
	for _, record := range lines[line](t, r.bucketOnly(t), 1, "cat", topic) {
		if record.Offset < junkFrom {
			before++
		}
	}
	if before != junkFrom {
		t.Errorf("cat gave %d of the %d records before the junk", before, junkFrom)
	}
	wantText(t, r.tierd(t, 1, "cat", topic), path.Base(manifest))
	r.startReplicas(t).verify(t, topic, 0, junkFrom)
}
