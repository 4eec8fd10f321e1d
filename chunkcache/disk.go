package chunkcache

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// diskPause is how long a disk that failed is left alone.
const diskPause = 15 * time.Second

// diskUsable reports whether new chunks should go to the disk. It is called
// with the lock held, and may release it for a while.
func (c *Cache) diskUsable() bool {
	switch {
	case c.disk == nil || time.Now().Before(c.diskRetry):
		return false
	case c.lock != nil && c.diskRetry.IsZero():
		return true
	}
	err := os.MkdirAll(c.dir, 0o700)
	if err == nil && c.lock == nil {
		err = c.adopt()
	}
	if err != nil {
		c.diskFailed(err)
		return false
	}
	stuck := c.disk.stuck
	c.disk.stuck = nil
	for _, e := range stuck {
		c.free(e)
	}
	return len(c.disk.stuck) == 0
}

func (c *Cache) diskFailed(err error) {
	if c.diskRetry.IsZero() {
		c.log.Warn("the cache folder is unusable, so old records are read more slowly; free space in it, or make it writable",
			"folder", c.dir, "cause", err)
	}
	c.diskRetry = time.Now().Add(diskPause)
}

func (c *Cache) diskWorked() {
	if !c.diskRetry.IsZero() && time.Now().After(c.diskRetry) {
		c.log.Info("the cache folder works again", "folder", c.dir)
		c.diskRetry = time.Time{}
	}
}

// dropVanished drops the chunks whose files are gone. Files are seldom deleted
// singly, and a chunk that seems to be here is not prefetched.
func (c *Cache) dropVanished() {
	c.mu.Lock()
	written := slices.DeleteFunc(slices.Collect(maps.Values(c.entries)), func(e *entry) bool { return e.path == "" || e.have == 0 })
	c.mu.Unlock()
	for _, e := range written {
		if _, err := os.Stat(e.path); errors.Is(err, fs.ErrNotExist) {
			c.mu.Lock()
			c.drop(e)
			c.mu.Unlock()
		}
	}
}

// adopt locks the folder, and takes in the chunks that an earlier run left.
// They are taken to be whole: a read finds out if they are not.
func (c *Cache) adopt() error {
	dir, err := os.Open(c.dir)
	if err != nil {
		return err
	}
	var found []fs.FileInfo
	if err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		err = fmt.Errorf("another process uses it (%w); give each broker its own folder", err)
	} else {
		found, err = dir.Readdir(0)
	}
	if err != nil {
		_ = dir.Close() // only read
		return err
	}
	c.lock = dir
	slices.SortFunc(found, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	var doomed int64
	for _, info := range found {
		key, owner, current := parseFileName(info.Name())
		outdated := isVersion1(info.Name())
		ours := current || outdated
		if !ours || !info.Mode().IsRegular() {
			continue
		}
		e := &entry{
			key: key, owner: owner, tier: c.disk, path: filepath.Join(c.dir, info.Name()), size: roomFor(info.Size()),
			have: ^blockSet(0), lastBlock: -1, lastUse: time.Now(),
		}
		c.disk.used += e.size
		twin := c.entries[key] != nil
		if outdated || twin {
			c.disk.stuck = append(c.disk.stuck, e) // The caller removes these.
			doomed += e.size
			continue
		}
		c.insert(e)
		e.requeue()
	}
	for c.disk.used-doomed > c.disk.limit && c.disk.loose.Len() > 0 { // the limit was lowered
		c.drop(oldest(&c.disk.loose))
	}
	return nil
}
