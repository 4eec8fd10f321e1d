package rsm

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/tierd/tierd/segment"
)

// A Source is a closed segment on a broker's disk.
type Source struct {
	// Paths of the segment's files. The last two are empty if there is none.
	Log, OffsetIndex, TimeIndex, ProducerSnapshot, TransactionIndex string
	// LeaderEpochs is the content of the leader epoch checkpoint.
	LeaderEpochs []byte
	// ClusterID is recorded in the manifest, if it is known.
	ClusterID string

	aborted []byte // if set, it stands for the transaction index
}

const samePaths = "tierd must see the broker's log directories at the same paths, as a user who may read them"

// files are a Source's files, opened together: the broker may rename or remove
// them at any time.
type files struct {
	open      []*os.File
	log       *os.File
	indexes   [indexCount]*io.SectionReader
	names     [indexCount]string
	indexSize int64
}

func openSource(m segment.Metadata, src Source) (_ *files, err error) {
	f := &files{names: [...]string{src.OffsetIndex, src.TimeIndex, src.ProducerSnapshot, "", src.TransactionIndex}}
	defer func() {
		if err != nil {
			f.close()
		}
	}()
	var size int64
	if f.log, size, err = f.add(src.Log); err != nil {
		return nil, err
	}
	if size != m.Size {
		return nil, rotten(src.Log, fmt.Errorf("%w: it has %d bytes, and the broker expects %d", segment.ErrCorrupt, size, m.Size))
	}
	for i, name := range f.names {
		var content io.ReaderAt
		switch kind := segment.Index(i); {
		case kind == segment.LeaderEpochs:
			content, size = bytes.NewReader(src.LeaderEpochs), int64(len(src.LeaderEpochs))
		case kind == segment.ProducerSnapshot && name == "":
			content, size = bytes.NewReader(nil), 0
		case kind == segment.TransactionIndex && src.aborted != nil:
			content, size = bytes.NewReader(src.aborted), int64(len(src.aborted))
		case kind == segment.TransactionIndex && name == "":
			continue
		default:
			if content, size, err = f.add(name); err != nil {
				return nil, err
			}
		}
		f.indexes[i] = io.NewSectionReader(content, 0, size)
		f.indexSize += size
	}
	if f.indexSize > maxIndexesSize {
		return nil, fmt.Errorf("%w: the indexes of %s have %d bytes, and the limit is %d; lower segment.index.bytes",
			errors.ErrUnsupported, src.Log, f.indexSize, maxIndexesSize)
	}
	return f, nil
}

func (f *files) add(name string) (*os.File, int64, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, 0, fmt.Errorf("%w; %s", err, samePaths)
	}
	f.open = append(f.open, file)
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	return file, info.Size(), nil
}

func (f *files) close() {
	for _, file := range f.open {
		_ = file.Close() // only read
	}
}

// readIndexes joins and checks the indexes, and notes their checksums in x.
func (f *files) readIndexes(m segment.Metadata, x *extras) ([]byte, indexesJSON, error) {
	all := make([]byte, f.indexSize)
	var at int64
	var e [indexCount]*extent
	for kind, r := range f.indexes {
		if r == nil {
			continue
		}
		data := all[at : at+r.Size()]
		_, err := io.ReadFull(r, data)
		if err == nil {
			err = segment.CheckIndex(m, segment.Index(kind), data)
		}
		if err != nil {
			return nil, indexesJSON{}, rotten(f.names[kind], err)
		}
		e[kind], x.IndexCRCs[kind] = &extent{Position: at, Size: r.Size()}, crc32.Checksum(data, castagnoli)
		at += r.Size()
	}
	return all, indexesJSON{e[0], e[1], e[2], e[3], e[4]}, nil
}

func rotten(name string, err error) error {
	return fmt.Errorf("%s: %w; check this broker's disk, and move leadership to a replica with a sound copy", name, err)
}
