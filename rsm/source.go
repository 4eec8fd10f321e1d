package rsm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tierd/tierd/segment"
)

// A Source is a closed segment on a broker's disk.
type Source struct {
	// These are the paths of the segment's files. The last two are empty if there is no such file.
	Log, OffsetIndex, TimeIndex, ProducerSnapshot, TransactionIndex string
	// LeaderEpochs is the content of the leader epoch checkpoint.
	LeaderEpochs []byte
	// ClusterID is recorded in the manifest, if it is known.
	ClusterID string
}

const samePathsRemedy = "tierd must see the broker's log directories at the same paths, as a user who may read them"

// sourceFiles are a Source's files. They are all opened before the upload begins, because the
// broker may rename or remove them at any time.
type sourceFiles struct {
	opened []*os.File
	log    *os.File
	// indexes and indexPaths are by [segment.Index]. The transaction index is nil if there is none.
	indexes     [indexCount]*io.SectionReader
	indexPaths  [indexCount]string
	indexesSize int64
}

func openSource(c Copy) (_ *sourceFiles, err error) {
	source := c.source
	f := &sourceFiles{indexPaths: [indexCount]string{
		segment.OffsetIndex:      source.OffsetIndex,
		segment.TimeIndex:        source.TimeIndex,
		segment.ProducerSnapshot: source.ProducerSnapshot,
		segment.TransactionIndex: source.TransactionIndex,
	}}
	defer func() {
		if err != nil {
			f.close()
		}
	}()
	log, size, err := f.open(source.Log)
	if err != nil {
		return nil, err
	}
	if size != c.Size {
		return nil, badFileError(source.Log, fmt.Errorf("%w: it has %d bytes, and the broker expects %d", segment.ErrCorrupt, size, c.Size))
	}
	f.log = log
	for kind := range segment.Index(indexCount) {
		index, err := f.openIndex(c, kind)
		if err != nil {
			return nil, err
		}
		if index != nil {
			f.indexes[kind] = index
			f.indexesSize += index.Size()
		}
	}
	if f.indexesSize > maxIndexesSize {
		return nil, fmt.Errorf("%w: the indexes of %s have %d bytes, and the limit is %d; lower segment.index.bytes",
			errors.ErrUnsupported, source.Log, f.indexesSize, maxIndexesSize)
	}
	return f, nil
}

// openIndex returns the content of one index of c, or nil for a transaction index that c does not have.
func (f *sourceFiles) openIndex(c Copy, kind segment.Index) (*io.SectionReader, error) {
	path := f.indexPaths[kind]
	switch {
	case kind == segment.LeaderEpochs:
		return sectionOf(c.source.LeaderEpochs), nil
	case kind == segment.ProducerSnapshot && path == "":
		return sectionOf(nil), nil
	case kind == segment.TransactionIndex && c.txnIndex != nil:
		return sectionOf(c.txnIndex), nil
	case kind == segment.TransactionIndex && path == "":
		return nil, nil
	}
	file, size, err := f.open(path)
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, size), nil
}

func sectionOf(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// open returns a file and its size. The file stays open until f is closed.
func (f *sourceFiles) open(path string) (*os.File, int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, fmt.Errorf("%w; %s", err, samePathsRemedy)
	}
	f.opened = append(f.opened, file)
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	return file, info.Size(), nil
}

func (f *sourceFiles) close() {
	for _, file := range f.opened {
		_ = file.Close() // It was only read.
	}
}

// readIndexes reads the indexes into memory, and checks that they can belong to m.
func (f *sourceFiles) readIndexes(m segment.Metadata) (indexes [indexCount][]byte, err error) {
	for kind, r := range f.indexes {
		if r == nil {
			continue
		}
		indexes[kind] = make([]byte, r.Size())
		if _, err := io.ReadFull(r, indexes[kind]); err != nil {
			return indexes, badFileError(f.indexPaths[kind], err)
		}
		if err := segment.CheckIndex(m, segment.Index(kind), indexes[kind]); err != nil {
			return indexes, badFileError(f.indexPaths[kind], err)
		}
	}
	return indexes, nil
}

// startsCompressed reports whether the producer compressed the log's first batch. It says yes if there is
// no such batch to read: the upload finds a bad one when it checks the log.
func (f *sourceFiles) startsCompressed() bool {
	header := make([]byte, segment.BatchHeaderSize)
	n, _ := f.log.ReadAt(header, 0)
	b, err := segment.ParseBatch(header[:n])
	return err != nil || b.Compressed
}

// checkedLog returns the log of m, which must be read only once.
func (f *sourceFiles) checkedLog(m segment.Metadata) *checkedLog {
	explain := func(err error) error { return badFileError(f.log.Name(), err) }
	return &checkedLog{source: f.log, left: m.Size, checker: segment.NewChecker(m, 0), explain: explain}
}

// A checkedLog reads a log in order, and checks its batches.
type checkedLog struct {
	source io.Reader
	// explain adds to an error where the log comes from.
	explain func(error) error
	left    int64
	checker *segment.Checker
}

func (r *checkedLog) done() bool { return r.left == 0 }

func (r *checkedLog) read(p []byte) (int, error) {
	p = p[:min(int64(len(p)), r.left)]
	_, err := io.ReadFull(r.source, p)
	if err == nil {
		_, err = r.checker.Write(p)
	}
	r.left -= int64(len(p))
	if err == nil && r.done() {
		err = r.checker.Close()
	}
	if err != nil {
		return 0, r.explain(err)
	}
	return len(p), nil
}

func badFileError(name string, err error) error {
	return fmt.Errorf("%s: %w; check this broker's disk, and move leadership to a replica with a sound copy", name, err)
}
