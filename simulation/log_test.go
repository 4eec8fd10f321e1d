package simulation

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/kafka/batch"
	"github.com/tierd/tierd/segment"
)

const checkpointFile = "leader-epoch-checkpoint"

// A localLog is a replica, as Kafka's UnifiedLog keeps it. All its methods are called with the world's lock held.
type localLog struct {
	p      *partition
	broker *broker

	start    int64 // the log start
	segments []*localSegment
	epochs   []segment.Epoch // the leader epoch cache
	last     *record         // before the log end, whether or not it is on this disk
	// highest is the last offset that the broker takes to be in the bucket. Here it falls with a
	// truncation. In Kafka it does not, which no plugin can mend.
	highest int64
	// rebuildsIn is the leader epoch in which the fetcher is rebuilding it from the bucket, or -1.
	rebuildsIn int32
	copyTask   copyTask

	written map[string]string // what each of its files holds
}

type localSegment struct {
	base    int64
	records []*record
}

func (s *localSegment) end() int64 { return s.base + int64(len(s.records)) }

func (s *localSegment) maxTimestamp() (most int64) {
	for _, r := range s.records {
		most = max(most, r.timestamp)
	}
	return most
}

func (s *localSegment) bytes() (log []byte) {
	for _, r := range s.records {
		log = append(log, r.batch...)
	}
	return log
}

func newLocalLog(p *partition, b *broker) *localLog {
	return &localLog{p: p, broker: b, segments: []*localSegment{{}}, highest: -1, rebuildsIn: -1, written: map[string]string{}}
}

func (l *localLog) open() *localSegment { return l.segments[len(l.segments)-1] }
func (l *localLog) end() int64          { return l.open().end() }
func (l *localLog) localStart() int64   { return max(l.start, l.segments[0].base) }

// at returns nil for an offset that is not on the disk.
func (l *localLog) at(offset int64) *record {
	for _, s := range l.segments {
		if s.base <= offset && offset < s.end() {
			return s.records[offset-s.base]
		}
	}
	return nil
}

// append rolls where it likes, as each replica does.
func (l *localLog) append(r *record) {
	if len(l.open().records) >= 2+l.p.w().random.IntN(6) {
		l.segments = append(l.segments, &localSegment{base: l.end()})
	}
	l.open().records = append(l.open().records, r)
	l.last = r
	if len(l.epochs) == 0 || l.epochs[len(l.epochs)-1].Epoch != r.epoch {
		l.assign(segment.Epoch{Epoch: r.epoch, Start: r.offset})
	}
}

func (l *localLog) assign(e segment.Epoch) {
	if last := len(l.epochs) - 1; last >= 0 && l.epochs[last].Epoch == e.Epoch && l.epochs[last].Start <= e.Start {
		return
	}
	l.epochs = append(slices.DeleteFunc(l.epochs, func(old segment.Epoch) bool { return old.Epoch >= e.Epoch || old.Start >= e.Start }), e)
}

// raiseStart also cuts the epochs, and deletes the segments that lie before it.
func (l *localLog) raiseStart(offset int64) {
	if offset <= l.start {
		return
	}
	l.start = offset
	if after := slices.IndexFunc(l.epochs, func(e segment.Epoch) bool { return e.Start > offset }); after != 0 && len(l.epochs) > 0 {
		if after < 0 {
			after = len(l.epochs)
		}
		l.epochs = l.epochs[after-1:]
		l.epochs[0].Start = offset
	}
	for len(l.segments) > 1 && l.segments[1].base <= offset {
		l.segments = l.segments[1:]
	}
}

// restartAt is Kafka's truncateFullyAndStartAt. last is the record before offset in the log that it is to follow.
func (l *localLog) restartAt(offset, logStart int64, last *record) {
	l.segments, l.epochs, l.start, l.last = []*localSegment{{base: offset}}, nil, logStart, last
	l.highest = min(l.highest, offset-1)
}

func (l *localLog) truncateTo(offset int64) {
	if offset < l.segments[0].base {
		l.restartAt(offset, offset, l.last.ancestor(offset-1))
		return
	}
	for l.open().base > offset {
		l.segments = l.segments[:len(l.segments)-1]
	}
	l.open().records = slices.Clone(l.open().records[:min(offset, l.end())-l.open().base])
	l.last, l.start = l.last.ancestor(l.end()-1), min(l.start, offset)
	l.highest = min(l.highest, l.end()-1)
	l.epochs = slices.DeleteFunc(l.epochs, func(e segment.Epoch) bool { return e.Start >= offset })
}

// endOfEpoch answers as Kafka's LeaderEpochFileCache does.
func (l *localLog) endOfEpoch(epoch int32) (last int32, end int64) {
	higher := slices.IndexFunc(l.epochs, func(e segment.Epoch) bool { return e.Epoch > epoch })
	switch {
	case len(l.epochs) > 0 && l.epochs[len(l.epochs)-1].Epoch == epoch:
		return epoch, l.end()
	case higher < 0:
		return -1, -1
	case higher == 0:
		return epoch, l.epochs[0].Start
	}
	return l.epochs[higher-1].Epoch, l.epochs[higher].Start
}

// epochsIn returns the epochs from the offset from, which the first is cut to, up to end.
func (l *localLog) epochsIn(from, end int64) (epochs []segment.Epoch) {
	for _, e := range l.epochs {
		if e.Start <= from {
			epochs = []segment.Epoch{{Epoch: e.Epoch, Start: from}}
		} else if e.Start < end {
			epochs = append(epochs, e)
		}
	}
	return epochs
}

func (l *localLog) folder() string { return filepath.Join(l.broker.dir, l.p.id.String()) }

func (l *localLog) file(base int64, suffix string) string {
	return filepath.Join(l.folder(), fmt.Sprintf("%020d%s", base, suffix))
}

const noProducers = "\x00\x01\x48\x67\x4b\xc7\x00\x00\x00\x00"

// flush writes the files that tierd reads. Of a follower it only sees that they exist.
func (l *localLog) flush() {
	if l.p.leader != l && len(l.written) > 0 {
		return
	}
	files := map[string]string{
		filepath.Join(l.folder(), "partition.metadata"): "version: 0\ntopic_id: " + l.p.id.TopicID.String(),
		filepath.Join(l.folder(), checkpointFile):       string(segment.FormatCheckpoint(l.epochs)),
	}
	for _, s := range l.segments {
		files[l.file(s.base, ".log")] = string(s.bytes())
		if s != l.open() {
			files[l.file(s.base, ".index")] = ""
			files[l.file(s.base, ".timeindex")] = string(append(binary.BigEndian.AppendUint64(nil, uint64(s.maxTimestamp())), 0, 0, 0, 0))
			files[l.file(s.end(), ".snapshot")] = noProducers
		}
	}
	t := l.p.w().t
	if len(l.written) == 0 {
		l.remove()
		must(t, os.Mkdir(l.folder(), 0o700))
	}
	for path := range l.written {
		if _, stays := files[path]; !stays {
			must(t, os.Remove(path))
		}
	}
	for path, content := range files {
		old, exists := l.written[path]
		if exists && old == content {
			continue
		}
		if !strings.HasPrefix(content, old) { // An upload that has the file open keeps the old one.
			must(t, os.Remove(path))
			old = ""
		}
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		must(t, err)
		_, err = f.WriteString(content[len(old):])
		must(t, err)
		must(t, f.Close())
	}
	l.written = files
}

func (l *localLog) remove() {
	must(l.p.w().t, os.RemoveAll(l.folder()))
	l.written = map[string]string{}
}

func serialOf(batch []byte) uint64 { return binary.BigEndian.Uint64(batch[len(batch)-9:]) }

// encode gives r a batch of its own, whose value is its serial number.
func (r *record) encode() {
	value := kmsg.Record{Key: []byte(keyAt(r.offset)), Value: binary.BigEndian.AppendUint64(nil, r.serial)}
	value.Length = int32(len(value.AppendTo(nil)) - 1)
	r.batch = batch.Encode(kmsg.RecordBatch{
		FirstOffset: r.offset, PartitionLeaderEpoch: r.epoch, FirstTimestamp: r.timestamp, MaxTimestamp: r.timestamp,
		ProducerID: -1, NumRecords: 1, Records: value.AppendTo(nil),
	})
}
