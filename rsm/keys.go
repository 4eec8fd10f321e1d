package rsm

import (
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/tierd/tierd/segment"
)

// A segment is three objects, named
//
//	<prefix><topic>-<topic id>/<partition>/<start offset, 20 digits>-<segment id><suffix>
const (
	logSuffix      = ".log"
	indexesSuffix  = ".indexes"
	manifestSuffix = ".rsm-manifest"

	idWidth, offsetWidth = 22, 20
)

func partitionPath(p segment.Partition) string {
	return fmt.Sprintf("%s-%s/%d", p.Topic, p.TopicID, p.Index)
}

func (b *Bucket) folder(p segment.Partition) string { return b.prefix + partitionPath(p) + "/" }

// stem is the key of m's objects, less the suffix.
func (b *Bucket) stem(m segment.Metadata) string {
	return fmt.Sprintf("%s%020d-%s", b.folder(m.ID.Partition), m.StartOffset, m.ID.UUID)
}

// stems returns where m's objects may be. Aiven's plugin can record the prefix that a
// segment was written under. That comes first, and then ours: they may have been moved.
func (b *Bucket) stems(m segment.Metadata) []string {
	stem := b.stem(m)
	if prefix, ok := recordedPrefix(m.Custom); ok && prefix != b.prefix {
		return []string{prefix + strings.TrimPrefix(stem, b.prefix), stem}
	}
	return []string{stem}
}

// shown is a key as logs and reports may show it.
func (b *Bucket) shown(key string) string {
	if !b.mask {
		return key
	}
	if rest, ok := strings.CutPrefix(key, b.prefix); ok {
		return "<prefix>/" + rest
	}
	return "<earlier prefix>/" + path.Base(key)
}

// Name is the key of m's objects, less the suffix, for a person.
func (b *Bucket) Name(m segment.Metadata) string { return b.shown(b.stem(m)) }

// parseTopic reads "<topic>-<topic id>". An id may hold "-", so it is cut by its width.
func parseTopic(name string) (p segment.Partition, ok bool) {
	at := len(name) - idWidth - 1
	if at < 1 || name[at] != '-' || p.TopicID.UnmarshalText([]byte(name[at+1:])) != nil {
		return p, false
	}
	p.Topic = name[:at]
	return p, segment.CheckTopicName(p.Topic) == nil
}

// parsePartition reverses partitionPath.
func parsePartition(name string) (segment.Partition, bool) {
	topic, number, _ := strings.Cut(name, "/")
	p, ok := parseTopic(topic)
	index, _ := strconv.ParseUint(number, 10, 31) // a bad one fails the comparison
	p.Index = int32(index)
	return p, ok && partitionPath(p) == name
}

// parseKey returns only the id and the start offset.
func (b *Bucket) parseKey(key string) (m segment.Metadata, suffix string, ok bool) {
	folder, name := path.Split(strings.TrimPrefix(key, b.prefix))
	const stemWidth = offsetWidth + 1 + idWidth
	if m.ID.Partition, ok = parsePartition(strings.TrimSuffix(folder, "/")); !ok || len(name) <= stemWidth {
		return m, "", false
	}
	start, _ := strconv.ParseUint(name[:offsetWidth], 10, 63) // likewise
	_ = m.ID.UUID.UnmarshalText([]byte(name[offsetWidth+1 : stemWidth]))
	m.StartOffset, suffix = int64(start), name[stemWidth:]
	return m, suffix, b.stem(m)+suffix == key
}
