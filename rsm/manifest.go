package rsm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tierd/tierd/segment"
)

// BlockSize is the unit in which a log's object is checked: a manifest holds
// one CRC-32C for each block, so a reader need not wait for a whole chunk.
const BlockSize = 256 << 10

// The versions of the formats that are written.
const (
	// ManifestVersion is that of the fields that Aiven's plugin has too.
	ManifestVersion = 1
	// ExtrasVersion is that of tierd's own fields in a manifest.
	ExtrasVersion = 1
	// DescriptorVersion is that of a partition descriptor.
	DescriptorVersion = 1
)

const (
	maxManifestSize = 2 << 20
	crcSize         = 4
)

// A Manifest is what the bucket says of a segment. Reading it needs no key.
type Manifest struct {
	segment.Metadata
	// StoredSize and IndexesSize are the bytes of the two other objects.
	StoredSize, IndexesSize int64
	// End is how many bytes of the log belong to the segment. It is less than
	// Size where a restore has cut it.
	End int64
	// MinTimestamp is the least first timestamp of the batches, or -1 if it is not known.
	MinTimestamp int64
	// ClusterID is empty if it is not known.
	ClusterID  string
	Compressed bool
	// KeyPair is the id of the pair that opens the segment. It is empty if the segment is not encrypted.
	KeyPair string
	// Checksummed says that ReadLog verifies what it reads. If not, another
	// plugin wrote the log, and the caller must use a [segment.Checker].
	Checksummed bool
	// KnowsAborted says that the transaction index names every aborted
	// transaction that overlaps the segment, and not only those that end in it.
	KnowsAborted bool
	// Restored says that the batches carry another topic's leader epochs. They
	// must be served with the segment's own.
	Restored bool
	// Open holds the transactions that are open at the end of a restored segment,
	// whose producer snapshot is empty. It is nil if they are not known.
	Open *[]segment.OpenTransaction
	// EpochStarts says how the segment's first leader epoch began, if it begins with the segment.
	EpochStarts []segment.EpochStart
	// Lost are the offsets whose records an operator has accepted as lost.
	Lost []segment.Range
	// Sources are the ids of the topics from which a restored segment has come, one after another. It is nil if they are not known.
	Sources []segment.UUID

	json   *manifestJSON
	layout layout
}

// WrittenFor reports whether the manifest itself names p. Its ID only says in which partition's folder it lies.
func (m Manifest) WrittenFor(p segment.Partition) bool {
	named := m.json.Segment.ID.Partition
	return named.TopicID == p.TopicID && named.Name.Partition == p.Index
}

// manifestJSON is the stored manifest; docs/formats.md describes it. Aiven's
// parser rejects unknown fields, but skips all of remoteLogSegmentMetadata.
type manifestJSON struct {
	Version     string          `json:"version"`
	ChunkIndex  chunkIndexJSON  `json:"chunkIndex"`
	Indexes     indexesJSON     `json:"segmentIndexes"`
	Compression bool            `json:"compression"`
	Encryption  *encryptionJSON `json:"encryption,omitempty"`
	Segment     segmentJSON     `json:"remoteLogSegmentMetadata"`
}

type indexesJSON struct {
	Offset           *extent `json:"offset"`
	Timestamp        *extent `json:"timestamp"`
	ProducerSnapshot *extent `json:"producerSnapshot"`
	LeaderEpoch      *extent `json:"leaderEpoch"`
	Transaction      *extent `json:"transaction"`
}

// list returns the extents by [segment.Index].
func (x indexesJSON) list() [indexCount]*extent {
	return [...]*extent{x.Offset, x.Timestamp, x.ProducerSnapshot, x.LeaderEpoch, x.Transaction}
}

// An extent is where one index lies in the object that holds them all.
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
	Extras        *extrasJSON     `json:"tierd,omitempty"`
}

// extrasJSON holds tierd's own fields, which a manifest of Aiven's plugin lacks.
type extrasJSON struct {
	Version      int    `json:"version"`
	ClusterID    string `json:"clusterId,omitempty"`
	MinTimestamp int64  `json:"minTimestampMs"`
	// BlockSize is 0 if the log has no checksums.
	BlockSize int64 `json:"blockSize"`
	// BlockCRCs has 4 bytes for each block, big-endian.
	BlockCRCs     []byte                     `json:"blockCrc32c"`
	IndexCRCs     [indexCount]uint32         `json:"indexCrc32c"`
	RestoredEnd   *int64                     `json:"restoredEnd,omitempty"`
	Open          *[]segment.OpenTransaction `json:"openTransactions,omitempty"`
	PreviousEpoch *int32                     `json:"previousEpoch,omitempty"`
	Lost          []segment.Range            `json:"lost,omitempty"`
	Sources       []segment.UUID             `json:"restoredFrom,omitempty"`
	// Checksum must stay the last field, here and in the structs around this one, so that it ends the document.
	Checksum string `json:"manifestCrc32c"`
}

var manifestChecksum = newChecksumField("manifestCrc32c", "}}}")

// encode completes j with m and extras, and returns it as it is stored.
func (j manifestJSON) encode(m segment.Metadata, extras extrasJSON) ([]byte, error) {
	extras.Version = ExtrasVersion
	extras.Checksum = blankChecksum
	j.Version = strconv.Itoa(ManifestVersion)
	j.Segment = segmentJSON{
		StartOffset:   m.StartOffset,
		EndOffset:     m.EndOffset,
		MaxTimestamp:  m.MaxTimestamp,
		BrokerID:      m.BrokerID,
		EventTime:     m.EventTime,
		Epochs:        map[int32]int64{},
		TxnIndexEmpty: j.Indexes.Transaction == nil,
		Extras:        &extras,
	}
	id := &j.Segment.ID
	id.UUID = m.ID.UUID
	id.Partition.TopicID = m.ID.Partition.TopicID
	id.Partition.Name.Topic = m.ID.Partition.Topic
	id.Partition.Name.Partition = m.ID.Partition.Index
	for _, e := range m.Epochs {
		j.Segment.Epochs[e.Epoch] = e.Start
	}
	return j.marshal()
}

// marshal gives j its checksum, unless it is in the form of Aiven's plugin.
func (j manifestJSON) marshal() ([]byte, error) {
	if j.Segment.Extras == nil {
		return json.Marshal(j)
	}
	return manifestChecksum.marshal(j)
}

// parseManifest reads the manifest that is stored for id at the offset start.
func (b *Bucket) parseManifest(data []byte, id segment.ID, start int64) (Manifest, error) {
	j, err := decodeManifest(data)
	if err != nil {
		return Manifest{}, err
	}
	if j.Segment.ID.UUID != id.UUID || j.Segment.StartOffset != start {
		return Manifest{}, fmt.Errorf("%w: it describes segment %s, at offset %d", segment.ErrCorrupt, j.Segment.ID.UUID, j.Segment.StartOffset)
	}
	m := j.manifest(id)
	if err := m.Validate(); err != nil {
		return m, fmt.Errorf("%w: %w", segment.ErrCorrupt, err)
	}
	m.layout, err = j.layout(b.zstd)
	if err != nil {
		return m, err
	}
	m.StoredSize = m.layout.storedAt(m.Size)
	endInLog := m.End >= 0 && m.End <= m.Size
	lacksChecksums := m.Checksummed && !j.Segment.Extras.coversBlocks(m.StoredSize)
	if !endInLog || lacksChecksums {
		return m, fmt.Errorf("%w: its checksums do not cover the log", segment.ErrCorrupt)
	}
	m.IndexesSize, err = j.Indexes.size()
	return m, err
}

// decodeManifest checks a manifest's own checksum and its versions. Only a manifest of Aiven's plugin may lack the checksum.
func decodeManifest(data []byte) (*manifestJSON, error) {
	hasChecksum, err := manifestChecksum.check(data)
	if err != nil {
		return nil, err
	}
	var j manifestJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return nil, fmt.Errorf("%w: %w", segment.ErrCorrupt, err)
	}
	extras := j.Segment.Extras
	switch {
	case j.Version != strconv.Itoa(ManifestVersion):
		return nil, fmt.Errorf("%w: manifest version %.10q; upgrade tierd", errors.ErrUnsupported, j.Version)
	case extras != nil && extras.Version != ExtrasVersion:
		return nil, fmt.Errorf("%w: version %d of tierd's fields; upgrade tierd", errors.ErrUnsupported, extras.Version)
	case extras != nil && !hasChecksum:
		return nil, fmt.Errorf("%w: its checksum is missing", segment.ErrCorrupt)
	}
	return &j, nil
}

// coversBlocks reports whether there is exactly one checksum for each block of an object of that size.
func (x *extrasJSON) coversBlocks(storedSize int64) bool {
	blocks := (storedSize + BlockSize - 1) / BlockSize
	return x.BlockSize == BlockSize && int64(len(x.BlockCRCs)) == blocks*crcSize
}

func (j *manifestJSON) manifest(id segment.ID) Manifest {
	stored := j.Segment
	size := j.ChunkIndex.OriginalFileSize
	m := Manifest{json: j, End: size, MinTimestamp: -1, Compressed: j.Compression}
	m.Metadata = segment.Metadata{
		ID:            id,
		StartOffset:   stored.StartOffset,
		EndOffset:     stored.EndOffset,
		MaxTimestamp:  stored.MaxTimestamp,
		EventTime:     stored.EventTime,
		Size:          size,
		BrokerID:      stored.BrokerID,
		State:         segment.CopyFinished,
		TxnIndexEmpty: j.Indexes.Transaction == nil,
	}
	for epoch, start := range stored.Epochs {
		m.Epochs = append(m.Epochs, segment.Epoch{Epoch: epoch, Start: start})
	}
	slices.SortFunc(m.Epochs, func(a, b segment.Epoch) int { return cmp.Compare(a.Epoch, b.Epoch) })
	if j.Encryption != nil {
		m.KeyPair = j.Encryption.pairID()
	}
	if stored.Extras != nil {
		m.applyExtras(stored.Extras)
	}
	return m
}

func (m *Manifest) applyExtras(extras *extrasJSON) {
	m.MinTimestamp = extras.MinTimestamp
	m.ClusterID = extras.ClusterID
	m.Checksummed = extras.BlockSize != 0
	m.KnowsAborted = true
	m.Open = extras.Open
	m.Lost = extras.Lost
	m.Sources = extras.Sources
	if extras.RestoredEnd != nil {
		m.Restored = true
		m.End = *extras.RestoredEnd
	}
	if extras.PreviousEpoch != nil {
		first := segment.EpochAt(m.Epochs, m.StartOffset)
		m.EpochStarts = []segment.EpochStart{{Epoch: first, Start: m.StartOffset, Previous: *extras.PreviousEpoch}}
	}
}

// size returns the size of the object that holds the indexes. It fails unless each begins where the one before it ends.
func (x indexesJSON) size() (end int64, err error) {
	for kind, e := range x.list() {
		if e == nil && segment.Index(kind) == segment.TransactionIndex {
			continue
		}
		follows := e != nil && e.Position == end
		if !follows || e.Size < 0 || e.Size > maxIndexesSize-end {
			return 0, fmt.Errorf("%w: it misplaces the %s", segment.ErrCorrupt, segment.Index(kind))
		}
		end += e.Size
	}
	return end, nil
}
