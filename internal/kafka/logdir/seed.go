package logdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/tierd/tierd/segment"
)

// A broker that creates a partition adopts a folder of that name if there is one, with its offsets.
// A seed is such a folder: an empty log that makes the new partition begin at an offset of our choice.

// IsAdopted reports whether a broker has opened a partition in f. If that cannot be told, it says yes, so that f is not removed.
func (f Folder) IsAdopted() bool {
	_, err := os.Stat(f.path(topicIDFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// CreateSeed makes f, which must not exist, a seed. The partition's first new record will
// have the offset next, and its leader epoch 0 begins at start.
func (f Folder) CreateSeed(start, next int64) error {
	err := os.Mkdir(string(f), 0o755)
	if errors.Is(err, fs.ErrExist) {
		return f.taken()
	}
	if err == nil {
		err = f.writeEmptyLog(start, next)
	}
	if err != nil {
		return unwritable(err)
	}
	return nil
}

func (f Folder) taken() error {
	return fmt.Errorf("%s holds another topic's log; wait until the broker has removed it, or restore under another name", f)
}

func unwritable(err error) error {
	return fmt.Errorf("%w; for a restore, the daemon must run as the broker's user, and be able to write to its log.dirs", err)
}

func (f Folder) writeEmptyLog(start, next int64) error {
	for _, suffix := range []string{".log", ".index", ".timeindex"} {
		if err := os.WriteFile(f.File(next, suffix), nil, 0o644); err != nil {
			return err
		}
	}
	checkpoint := segment.FormatCheckpoint([]segment.Epoch{{Start: start}})
	return os.WriteFile(f.path(checkpointFile), checkpoint, 0o644)
}

// RemoveSeed removes f if it is only a seed: no broker has adopted it, and it holds no records.
func (f Folder) RemoveSeed() error {
	files, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if f.IsAdopted() || slices.ContainsFunc(files, mayHoldData) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(string(f))
}

func mayHoldData(file fs.DirEntry) bool {
	info, err := file.Info()
	if err != nil {
		return true
	}
	return file.Name() != checkpointFile && info.Size() > 0
}
