package rlm

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tierd/tierd/segment"
)

// A logDir is a partition's folder on the broker. It is only ever read, while
// the broker writes, so any call may fail and be made again.
type logDir string

// findLog checks the topic's id: a folder of that name may be a namesake's.
func findLog(dirs []string, p segment.Partition) (logDir, error) {
	var cause error
	for _, dir := range dirs {
		dir = filepath.Join(dir, p.String())
		text, err := os.ReadFile(filepath.Join(dir, "partition.metadata"))
		if strings.Contains(string(text), "topic_id: "+p.TopicID.String()) {
			return logDir(dir), nil
		}
		cause = cmp.Or(cause, err)
	}
	return "", fmt.Errorf("none of log.dirs holds %s with the id %s (%w); run tierd on the broker's machine, as a user who may read them",
		p, p.TopicID, cmp.Or(cause, os.ErrNotExist))
}

func (d logDir) file(base int64, suffix string) string {
	return filepath.Join(string(d), fmt.Sprintf("%020d%s", base, suffix))
}

// segments lists the log. It takes the closed ones from known where it can.
func (d logDir) segments(known []localSegment) (local []localSegment, err error) {
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name, isLog := strings.CutSuffix(entry.Name(), ".log")
		if base, err := strconv.ParseInt(name, 10, 64); isLog && err == nil {
			local = append(local, localSegment{base: base})
		}
	}
	// Only now that the next file has been seen is a segment's size final.
	for i, l := range local {
		closed := i+1 < len(local)
		// A move to another log directory rolls anew, so a segment is the same only if it also ends where it did.
		j, found := slices.BinarySearchFunc(known, l.base, func(l localSegment, base int64) int { return cmp.Compare(l.base, base) })
		if found && closed && j+1 < len(known) && known[j+1].base == local[i+1].base {
			local[i] = known[j]
		} else if local[i], err = d.describe(l.base, closed); err != nil {
			return nil, err
		}
	}
	return local, nil
}

func (d logDir) describe(base int64, closed bool) (localSegment, error) {
	info, err := os.Stat(d.file(base, ".log"))
	if err != nil {
		return localSegment{}, err
	}
	written := info.ModTime().UnixMilli()
	l := localSegment{base: base, size: info.Size(), maxTimestamp: written, written: written}
	if !closed {
		l.size, err = segment.WrittenSize(d.file(base, ".log"))
		return l, err
	}
	// When the broker closes a segment, it ends the time index with the greatest timestamp.
	const entrySize = 12
	index, err := os.ReadFile(d.file(base, ".timeindex"))
	if len(index) >= entrySize {
		l.maxTimestamp = int64(binary.BigEndian.Uint64(index[len(index)-entrySize:]))
	}
	return l, err
}

// epochs reads the leader epoch checkpoint.
func (d logDir) epochs() ([]segment.Epoch, error) {
	path := filepath.Join(string(d), segment.CheckpointFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	epochs, err := segment.ParseCheckpoint(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return epochs, nil
}

// epochsOf returns the epochs of the segment from base up to end, given
// the checkpoint's. A trim inside the segment has cut those, and then the
// batches' own headers tell the rest.
func (d logDir) epochsOf(base, end int64, checkpoint []segment.Epoch) (epochs []segment.Epoch, err error) {
	if base < checkpoint[0].Start {
		if epochs, err = d.scanEpochs(base, checkpoint[0].Start); err != nil {
			return nil, err
		}
	}
	for i, e := range checkpoint {
		e.Start = max(e.Start, base)
		empty := e.Start >= end || i+1 < len(checkpoint) && checkpoint[i+1].Start <= e.Start
		if !empty && (len(epochs) == 0 || e.Epoch > epochs[len(epochs)-1].Epoch) {
			epochs = append(epochs, e)
		}
	}
	return epochs, nil
}

func (d logDir) scanEpochs(base, before int64) (epochs []segment.Epoch, err error) {
	f, err := os.Open(d.file(base, ".log"))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	for r := bufio.NewReaderSize(f, 1<<16); ; {
		header, err := r.Peek(segment.BatchHeaderSize)
		if len(header) == 0 && errors.Is(err, io.EOF) {
			return epochs, nil
		}
		b, err := segment.ParseBatch(header)
		if err == nil {
			_, err = r.Discard(int(b.Size))
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", f.Name(), err)
		case b.FirstOffset >= before:
			return epochs, nil
		case len(epochs) == 0:
			epochs = append(epochs, segment.Epoch{Epoch: max(b.LeaderEpoch, 0), Start: base})
		case b.LeaderEpoch > epochs[len(epochs)-1].Epoch:
			epochs = append(epochs, segment.Epoch{Epoch: b.LeaderEpoch, Start: b.FirstOffset})
		}
	}
}

// txnIndex returns the path of a segment's transaction index, or "" if it has none.
func (d logDir) txnIndex(base int64) string {
	path := d.file(base, ".txnindex")
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		return ""
	}
	return path
}

// snapshot returns the path of the producers' state at offset, or "" if it is
// not whole. The broker writes it just after it has rolled.
func (d logDir) snapshot(offset int64) string {
	path := d.file(offset, ".snapshot")
	if data, _ := os.ReadFile(path); len(data) == 0 || segment.CheckIndex(segment.Metadata{}, segment.ProducerSnapshot, data) != nil {
		return ""
	}
	return path
}
