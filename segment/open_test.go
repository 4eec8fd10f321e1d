package segment_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/segment"
)

func TestWrittenSizeLeavesOutWhatIsPreallocated(t *testing.T) {
	s := fake.NewSegment(t, 0, 4)
	offsets, err := os.ReadFile(s.Source.OffsetIndex)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name       string
		log, index []byte
		want       int64
	}{
		{"not preallocated", s.Log, offsets[8:], s.Size},
		{"preallocated", append(s.Log, make([]byte, 1<<20)...), append(offsets[8:24:24], make([]byte, 800)...), s.Size},
		{"with no index yet", append(s.Log, make([]byte, 1<<20)...), nil, s.Size},
		{"empty", make([]byte, 1<<20), make([]byte, 800), 0},
	} {
		stem := filepath.Join(t.TempDir(), "00000000000000000000")
		err := os.WriteFile(stem+".log", c.log, 0o600)
		if err == nil && c.index != nil {
			err = os.WriteFile(stem+".index", c.index, 0o600)
		}
		if got, failure := segment.WrittenSize(stem + ".log"); got != c.want || err != nil || failure != nil {
			t.Errorf("%s: got %d, want %d: %v, %v", c.name, got, c.want, err, failure)
		}
	}
}
