package survey

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/tierd/tierd/segment"
)

// A Disk is a log directory.
type Disk struct {
	Dir       string `json:"dir"`
	FreeBytes int64  `json:"freeBytes"`
	// FullIn is the seconds that it lasts at the rate that segments pile up. It is nil if none do.
	FullIn *int64 `json:"fullInSeconds,omitempty"`
}

// FreeBytes returns what an ordinary user may still write to the file system of dir.
func FreeBytes(dir string) (int64, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	return int64(stat.Bavail * uint64(stat.Bsize)), err
}

func forecast(dirs []string, growth map[string]float64) []Disk {
	disks := []Disk{}
	for _, dir := range dirs {
		free, err := FreeBytes(dir)
		if err != nil {
			continue // its partitions say why
		}
		d := Disk{Dir: dir, FreeBytes: free}
		if growth[dir] >= 1 {
			d.FullIn = new(int64(float64(free) / growth[dir]))
		}
		disks = append(disks, d)
	}
	return disks
}

type localSegment struct {
	base, size int64
	closed     time.Time
}

// readLog lists a partition's segments, oldest first.
func readLog(dirs []string, p segment.Partition) (dir string, local []localSegment, err error) {
	var files []fs.DirEntry
	err = fs.ErrNotExist
	for i := 0; i < len(dirs) && errors.Is(err, fs.ErrNotExist); i++ {
		dir = dirs[i]
		files, err = os.ReadDir(filepath.Join(dir, p.String()))
	}
	if err != nil {
		return dir, nil, fmt.Errorf("%w; run tierd on the broker's machine, as a user who may read its log.dirs", err)
	}
	var indexed time.Time // of the file before: the broker trims the index when it closes the segment
	for _, file := range files {
		name, suffix, _ := strings.Cut(file.Name(), ".")
		base, err := strconv.ParseInt(name, 10, 64)
		if err != nil || suffix != "log" && suffix != "index" {
			continue
		}
		info, err := file.Info()
		if err != nil {
			continue // just deleted
		}
		if info.ModTime().After(indexed) {
			indexed = info.ModTime()
		}
		if suffix == "log" {
			local, indexed = append(local, localSegment{base, info.Size(), indexed}), time.Time{}
		}
	}
	return dir, local, nil
}
