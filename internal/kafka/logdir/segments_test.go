package logdir_test

import (
	"os"
	"testing"

	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/kafka/logdir"
)

// All files grow after the first read, so the sizes show which of them a read has looked at.
func TestEachReadOfALongLogLooksAtAFewSegmentsInTurn(t *testing.T) {
	for _, count := range []int64{60, 600} {
		dirs := []string{t.TempDir()}
		folder := logdir.Folders(dirs, fake.Partition)[0]
		if err := os.Mkdir(string(folder), 0o700); err != nil {
			t.Fatal(err)
		}
		writeAll := func(content []byte) {
			for base := range count {
				write(t, folder.File(base, ".log"), content)
			}
		}
		var log logdir.Log
		grown := func() (bytes int64) {
			var err error
			log, err = logdir.ReadAgain(dirs, fake.Partition, log)
			if err != nil || int64(len(log.Segments)) != count {
				t.Fatalf("got %d of %d segments, %v", len(log.Segments), count, err)
			}
			for _, s := range log.Segments[:count-1] {
				bytes += s.Size
			}
			return bytes
		}
		writeAll(nil)
		grown()
		writeAll([]byte{0})
		if got := grown(); got > 102 {
			t.Errorf("one read looks at %d of %d segments", got, count)
		}
		for range count / 100 {
			grown()
		}
		if got := grown(); got != count-1 {
			t.Errorf("after all turns, only %d of %d closed segments have their new size", got, count-1)
		}
	}
}
