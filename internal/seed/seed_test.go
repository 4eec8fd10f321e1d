package seed

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/segment"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyASeedIsRemoved(t *testing.T) {
	dir := t.TempDir()
	var folders []logdir.Folder
	for _, name := range []string{"seed", "adopted", "written"} {
		folders = append(folders, logdir.Folder(filepath.Join(dir, name)))
	}
	must(t, createSeeds(folders, Seed{Next: 7}))
	must(t, createSeeds(folders, Seed{Next: 9}))
	must(t, os.WriteFile(filepath.Join(dir, "adopted", "partition.metadata"), nil, 0o600))
	must(t, os.WriteFile(folders[2].File(9, ".log"), []byte{1}, 0o600))
	must(t, inEach(folders, logdir.Folder.RemoveSeed))
	if left, _ := filepath.Glob(dir + "/*/*.log"); len(left) != 2 {
		t.Errorf("left %v", left)
	}
	for _, f := range folders[1:] {
		if createSeeds([]logdir.Folder{f}, Seed{}) == nil {
			t.Errorf("a seed has replaced %s", f)
		}
	}
}

func TestTheGoldenCommands(t *testing.T) {
	records := &Records{Bytes: 900, Epoch: 4, EpochStart: 60, Missing: 2, CutOff: []journal.Part{{Producer: 7, First: 65, Last: 69}}}
	withTail := &Records{Bytes: 900, Epoch: 4, EpochStart: 69, Shared: true, Tail: &Tail{
		End: 90, Epoch: 5, Beyond: 4, Kept: []journal.Part{{Producer: 8, First: 80, Last: 89}}, Missing: 1, CutOff: []journal.Part{{Producer: 7, First: 65, Last: 79}},
		Gaps: segment.Range{First: 75, Last: 75},
	}}
	backup := &Backup{
		Life: segment.UUID{3}, Point: journal.PointID{Serial: 12, TimeMs: 11}, Window: journal.Window{From: time.Unix(1, 0).UTC(), To: time.Unix(2, 0).UTC()},
		Tiered: true, Compacted: true, WholeCluster: true, AllRecords: true,
	}
	for file, want := range map[string]Command{
		"testdata/command-v3.json": {3, "S", Download, segment.UUID{1}, segment.UUID{2}, "orders", backup, []Seed{{3, 5, 70, 100, withTail}}},
		"testdata/command-v1.json": {1, "S", Remove, segment.UUID{1}, segment.UUID{2}, "", nil, []Seed{{3, 5, 70, 100, nil}}},
		"testdata/command-v2.json": {2, "S", Confirm, segment.UUID{1}, segment.UUID{2}, "orders", nil, []Seed{{3, 5, 70, 100, records}}},
	} {
		golden, err := os.ReadFile(file)
		must(t, err)
		got, err := ParseCommand("t", golden)
		if err != nil || !reflect.DeepEqual(got, want) || !bytes.Equal(want.Encode(), bytes.TrimSpace(golden)) {
			t.Errorf("%s: got %+v, %v", file, got, err)
		}
	}
}
