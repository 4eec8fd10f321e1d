package rsm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"

	"github.com/tierd/tierd/segment"
)

// BlockSize is the unit in which a log is checked: a manifest holds one
// CRC-32C for each block, so a reader need not wait for a whole chunk.
const BlockSize = 256 << 10

const (
	manifestVersion = "1" // Aiven's
	extrasVersion   = 1   // ours
	maxManifestSize = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// manifestJSON is the stored manifest; docs/formats.md describes it. Aiven's
// parser rejects unknown fields, but skips all of remoteLogSegmentMetadata.
type manifestJSON struct {
	Version    string `json:"version"`
	ChunkIndex struct {
		Type                      string `json:"type"`
		OriginalChunkSize         int64  `json:"originalChunkSize"`
		OriginalFileSize          int64  `json:"originalFileSize"`
		TransformedChunkSize      int64  `json:"transformedChunkSize"`
		FinalTransformedChunkSize int64  `json:"finalTransformedChunkSize"`
	} `json:"chunkIndex"`
	Indexes     indexesJSON     `json:"segmentIndexes"`
	Compression bool            `json:"compression"`
	Encryption  json.RawMessage `json:"encryption,omitempty"`
	Segment     segmentJSON     `json:"remoteLogSegmentMetadata"`
}

type indexesJSON struct {
	Offset           *extent `json:"offset"`
	Timestamp        *extent `json:"timestamp"`
	ProducerSnapshot *extent `json:"producerSnapshot"`
	LeaderEpoch      *extent `json:"leaderEpoch"`
	Transaction      *extent `json:"transaction"`
}

// list is indexed by segment.Index.
func (x indexesJSON) list() [indexCount]*extent {
	return [...]*extent{x.Offset, x.Timestamp, x.ProducerSnapshot, x.LeaderEpoch, x.Transaction}
}

type extent struct {
	Position int64 `json:"position"`
	Size     int64 `json:"size"`
}

type segmentJSON struct {
	ID struct {
		Partition struct {
			TopicID segment.UUID `json:"topicId"`
			Name    struct {
				Topic     string `json:"topic"`
				Partition int32  `json:"partition"`
			} `json:"topicPartition"`
		} `json:"topicIdPartition"`
		UUID segment.UUID `json:"id"`
	} `json:"remoteLogSegmentId"`
	StartOffset   int64           `json:"startOffset"`
	EndOffset     int64           `json:"endOffset"`
	MaxTimestamp  int64           `json:"maxTimestampMs"`
	BrokerID      int32           `json:"brokerId"`
	EventTime     int64           `json:"eventTimestampMs"`
	Epochs        map[int32]int64 `json:"segmentLeaderEpochs"`
	TxnIndexEmpty bool            `json:"txnIdxEmpty"`
	Extras        *extras         `json:"tierd,omitempty"`
}

type extras struct {
	Version      int                `json:"version"`
	ClusterID    string             `json:"clusterId,omitempty"`
	MinTimestamp int64              `json:"minTimestampMs"`
	BlockSize    int64              `json:"blockSize"`
	BlockCRCs    []byte             `json:"blockCrc32c"` // 4 bytes each, big-endian
	IndexCRCs    [indexCount]uint32 `json:"indexCrc32c"`
	Seal         string             `json:"manifestCrc32c"` // last, so that it ends the object
}

// A manifest with extras ends with its seal: the CRC-32C of all before it.
const sealFormat = `"manifestCrc32c":"%08x"}}}`

var (
	sealSize    = len(fmt.Sprintf(sealFormat, 0))
	sealPattern = regexp.MustCompile(`^"manifestCrc32c":"[0-9a-f]{8}"}}}$`)
)

func seal(body []byte) []byte {
	return fmt.Appendf(nil, sealFormat, crc32.Checksum(body, castagnoli))
}

func encodeManifest(m segment.Metadata, chunkSize int64, indexes indexesJSON, x extras) ([]byte, error) {
	j := manifestJSON{Version: manifestVersion, Indexes: indexes}
	c := &j.ChunkIndex
	c.Type, c.OriginalFileSize = "fixed", m.Size
	c.OriginalChunkSize, c.TransformedChunkSize = chunkSize, chunkSize
	c.FinalTransformedChunkSize = m.Size - max(0, m.Size-1)/chunkSize*chunkSize

	x.Version, x.BlockSize, x.Seal = extrasVersion, BlockSize, "00000000"
	j.Segment = segmentJSON{
		StartOffset: m.StartOffset, EndOffset: m.EndOffset, MaxTimestamp: m.MaxTimestamp, BrokerID: m.BrokerID,
		EventTime: m.EventTime, Epochs: map[int32]int64{}, TxnIndexEmpty: indexes.Transaction == nil, Extras: &x,
	}
	id := &j.Segment.ID
	id.UUID, id.Partition.TopicID = m.ID.UUID, m.ID.Partition.TopicID
	id.Partition.Name.Topic, id.Partition.Name.Partition = m.ID.Partition.Topic, m.ID.Partition.Index
	for _, e := range m.Epochs {
		j.Segment.Epochs[e.Epoch] = e.Start
	}
	data, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	body := data[:len(data)-sealSize]
	return append(body, seal(body)...), nil
}

// parseManifest reads the manifest of the segment want.
func parseManifest(data []byte, want segment.Metadata) (*manifestJSON, error) {
	body, tail := data[:max(0, len(data)-sealSize)], data[max(0, len(data)-sealSize):]
	sealed := sealPattern.Match(tail)
	if sealed && !bytes.Equal(tail, seal(body)) {
		return nil, fmt.Errorf("%w: it fails its checksum", segment.ErrCorrupt)
	}
	var j manifestJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return nil, fmt.Errorf("%w: %w", segment.ErrCorrupt, err)
	}
	x := j.Segment.Extras
	switch {
	case j.Version != manifestVersion:
		return nil, fmt.Errorf("%w: manifest version %.10q; upgrade tierd", errors.ErrUnsupported, j.Version)
	case x != nil && x.Version != extrasVersion:
		return nil, fmt.Errorf("%w: version %d of tierd's fields; upgrade tierd", errors.ErrUnsupported, x.Version)
	case j.Compression || j.Encryption != nil:
		return nil, fmt.Errorf("%w: the segment is compressed or encrypted; read it with the plugin that wrote it", errors.ErrUnsupported)
	case x != nil && !sealed:
		return nil, fmt.Errorf("%w: its checksum is missing", segment.ErrCorrupt)
	}
	if err := j.describes(want); err != nil {
		return nil, fmt.Errorf("%w: %w", segment.ErrCorrupt, err)
	}
	return &j, nil
}

func (j *manifestJSON) describes(want segment.Metadata) error {
	s, size := j.Segment, j.ChunkIndex.OriginalFileSize
	if s.ID.UUID != want.ID.UUID || s.StartOffset != want.StartOffset || s.EndOffset != want.EndOffset || size != want.Size {
		return fmt.Errorf("it describes segment %s, offsets %d to %d, %d bytes; the metadata says %s, %d to %d, %d bytes",
			s.ID.UUID, s.StartOffset, s.EndOffset, size, want.ID.UUID, want.StartOffset, want.EndOffset, want.Size)
	}
	if x := s.Extras; x != nil && (x.BlockSize != BlockSize || int64(len(x.BlockCRCs)) != (size+BlockSize-1)/BlockSize*4) {
		return errors.New("its checksums do not cover the log")
	}
	var end int64
	for kind, e := range j.Indexes.list() {
		if e == nil && segment.Index(kind) == segment.TransactionIndex {
			continue
		}
		if e == nil || e.Position != end || e.Size < 0 || e.Size > maxIndexesSize-end {
			return fmt.Errorf("it misplaces the %s", segment.Index(kind))
		}
		end += e.Size
	}
	return nil
}
