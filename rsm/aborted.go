package rsm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tierd/tierd/segment"
)

// GatherAborted makes the transaction index that is uploaded name every aborted
// transaction that overlaps m, which must lie below the last stable offset. It
// reports whether there is any.
//
// Kafka indexes a transaction only in the segment of its abort marker, which
// may be any later one in the folder of s.Log. A reader cannot rely on that
// one: it may still be local, or come from a replica that was rebuilt in the
// middle of the transaction, and does not know where it began.
func (s *Source) GatherAborted(m segment.Metadata) (bool, error) {
	index, err := s.gatherAborted(m.EndOffset + 1)
	if err != nil {
		return false, fmt.Errorf("gather the aborted transactions of %s: %w; %s", m.ID, err, samePaths)
	}
	s.aborted, s.gathered = index, true
	return len(index) > 0, nil
}

func (s *Source) gatherAborted(end int64) (index []byte, err error) {
	if s.TransactionIndex != "" {
		if index, err = os.ReadFile(s.TransactionIndex); err != nil {
			return nil, err
		}
	}
	dir, next := filepath.Dir(s.Log), fmt.Sprintf("%020d", end)
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if base, ok := strings.CutSuffix(file.Name(), ".txnindex"); !ok || len(base) != len(next) || base < next {
			continue
		}
		later, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil {
			return nil, err
		}
		for a := range segment.AbortedIn(later) {
			if a.First < end {
				index = a.AppendTo(index)
			}
			if a.Stable >= end { // then every transaction that began before end had ended
				return index, nil
			}
		}
	}
	// No index can have been missed because its segment was being deleted: the
	// broker deletes the oldest first, and then Upload does not find the log.
	return index, nil
}
