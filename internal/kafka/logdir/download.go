package logdir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A download is a seed that holds records. It is written in a staging folder, and moved to the partition's folder just
// before the topic is created. Its receipt is a file that says which records it holds, and that it is whole.

const receiptFile = "tierd-download"

// staging lies within a folder that is named like a deleted partition. So a broker that starts
// meanwhile leaves its files unopened, and removes it. With most other names the broker would not start.
func (f Folder) staging() Folder {
	dir, name := filepath.Split(string(f))
	sum := sha256.Sum256([]byte(name))
	return Folder(filepath.Join(dir, fmt.Sprintf("tierd-restore-0.%x-delete", sum[:16]), "log"))
}

// Bounds are the offsets of a log that is downloaded.
type Bounds struct {
	// The whole log begins at Start, and its part on the disk at Local. Its first new record will have the offset Next.
	Start, Local, Next int64
	// Shared says that share groups read it.
	Shared bool
}

// Download stages a log for f, with the records that fill appends. The key is any text that stands for this content.
func (f Folder) Download(key string, bounds Bounds, fill func(*Writer) error) error {
	staging := f.staging()
	if err := os.MkdirAll(filepath.Dir(string(staging)), 0o755); err != nil {
		return unwritable(err)
	}
	if err := os.Mkdir(string(staging), 0o755); err != nil {
		return unwritable(err)
	}
	w := &Writer{folder: staging, bounds: bounds, written: bounds.Local}
	err := fill(w)
	if err == nil {
		err = w.finish()
	}
	if err == nil {
		err = staging.writeReceipt(key)
	}
	if err != nil {
		return errors.Join(err, w.closeSegment(), f.removeStaging())
	}
	return nil
}

func (f Folder) writeReceipt(key string) error {
	receipt, err := f.receipt(key)
	if err != nil {
		return err
	}
	return writeSynced(f.path(receiptFile), []byte(receipt))
}

// receipt returns what the receipt of f must say now.
func (f Folder) receipt(key string) (string, error) {
	files, err := os.ReadDir(string(f))
	if err != nil {
		return "", err
	}
	var size int64
	for _, file := range files {
		info, err := file.Info()
		if err != nil {
			return "", err
		}
		if filepath.Ext(file.Name()) == ".log" {
			size += info.Size()
		}
	}
	return fmt.Sprintf("%s %d\n", key, size), nil
}

func (f Folder) isWhole(key string) bool {
	stored, readErr := os.ReadFile(f.path(receiptFile))
	wanted, err := f.receipt(key)
	return readErr == nil && err == nil && string(stored) == wanted
}

func (f Folder) isPlaced(key string) bool { return f.isWhole(key) && !f.IsAdopted() }

// HasDownload reports whether the download with that key is whole, and waits for a broker to adopt it in f.
func (f Folder) HasDownload(key string) bool { return f.staging().isWhole(key) || f.isPlaced(key) }

// PlaceDownload moves the download to f, unless it is there already.
func (f Folder) PlaceDownload(key string) error {
	if f.isPlaced(key) {
		return nil
	}
	err := os.Rename(string(f.staging()), string(f))
	if errors.Is(err, fs.ErrExist) {
		return f.taken()
	}
	if err != nil {
		return err
	}
	if !f.isWhole(key) {
		return fmt.Errorf("the broker has removed a part of %s, as it does after a restart", f)
	}
	return f.removeStaging()
}

// HasAdoptedDownload reports whether a broker has opened a partition on the download with that key.
func (f Folder) HasAdoptedDownload(key string) bool {
	receipt, err := os.ReadFile(f.path(receiptFile))
	return err == nil && strings.HasPrefix(string(receipt), key+" ") && f.IsAdopted()
}

// RemoveDownload removes any download for f, unless a broker has adopted it. Of that, it removes only the receipt.
func (f Folder) RemoveDownload() error {
	if err := f.removeStaging(); err != nil {
		return err
	}
	_, err := os.Stat(f.path(receiptFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if f.IsAdopted() {
		return os.Remove(f.path(receiptFile))
	}
	// It is moved away first, so that a crash leaves no part of it for a broker to adopt.
	staging := string(f.staging())
	if err := os.MkdirAll(filepath.Dir(staging), 0o755); err != nil {
		return err
	}
	if err := os.Rename(string(f), staging); err != nil {
		return err
	}
	return f.removeStaging()
}

func (f Folder) removeStaging() error {
	staging := string(f.staging())
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	// This fails if a broker has opened the outer folder. Its files there must stay, or it would take the disk for broken.
	_ = os.Remove(filepath.Dir(staging))
	return nil
}
