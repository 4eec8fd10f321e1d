package rsm

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/segment"
)

// A Copy is a segment that is ready for [Bucket.Upload].
type Copy struct {
	// Metadata is what must be recorded of it. It may have a transaction index where the broker's segment has none.
	segment.Metadata

	source Source
	// txnIndex, if set, is uploaded in place of the source's transaction index.
	txnIndex []byte
}

// NewCopy prepares the copy of m, which must lie below the last stable offset.
//
// It completes the transaction index, so that it names every aborted transaction that overlaps m.
// Kafka indexes a transaction only in the segment of its transaction marker, which may be any later one. A reader
// cannot rely on that segment: it may still be local, or come from a replica that was rebuilt in the
// middle of the transaction, and does not know where it began.
func NewCopy(m segment.Metadata, source Source) (Copy, error) { return new(Copier).NewCopy(m, source) }

// A Copier prepares many copies. Unlike [NewCopy], it does not list a partition's folder
// for each segment of a backlog. Its zero value is ready, and it is safe for concurrent use.
type Copier struct {
	txnIndexes logdir.TxnIndexes
}

// NewCopy returns the same as the function [NewCopy].
func (c *Copier) NewCopy(m segment.Metadata, source Source) (Copy, error) {
	txnIndex, err := c.completeTxnIndex(m, source)
	if err != nil {
		return Copy{}, fmt.Errorf("gather the aborted transactions of %s: %w; %s", m.ID, err, samePathsRemedy)
	}
	if len(txnIndex) > 0 {
		m.TxnIndexEmpty = false
	}
	return Copy{Metadata: m, source: source, txnIndex: txnIndex}, nil
}

func (c *Copier) completeTxnIndex(m segment.Metadata, source Source) (index []byte, err error) {
	if source.TransactionIndex != "" {
		index, err = os.ReadFile(source.TransactionIndex)
		if err != nil {
			return nil, err
		}
	}
	folder := logdir.Folder(filepath.Dir(source.Log))
	later, err := c.txnIndexes.AbortedAcross(folder, m.EndOffset+1)
	for _, a := range later {
		index = a.AppendTo(index)
	}
	return index, err
}
