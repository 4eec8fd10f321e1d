package rsm

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"slices"

	"github.com/tierd/tierd/segment"
)

// A backup's object is written with one request. It is a row of frames, of which the last is its table of contents.
// Then come its wrapped key, if it is encrypted, and a footer. Numbers are big-endian.
//
//	frame   4  CRC-32C of the rest of the frame        footer  4  size of the last frame
//	        4  size of the payload as it is stored             4  size of the wrapped key
//	        4  size of the payload as it was given             4  CRC-32C of the key and these two sizes
//	        1  1 if the payload is one zstd frame              4  magic "TDB1"; the digit is the version
//	        n  the payload, encrypted if there is a key
const (
	frameStoredSizeAt = 4
	framePlainSizeAt  = 8
	frameCompressedAt = 12
	frameHeaderSize   = 13

	footerKeySizeAt = 4
	footerCRCAt     = 8
	footerMagicAt   = 12
	footerSize      = 16
	framedMagic     = "TDB1"
)

const (
	// FramedSize is how many bytes of records a backup's object is to hold, give or take one fetch.
	// A daemon holds four times that at most: in its buffers, and in the draft of the next journal object.
	FramedSize = 8 << 20
	// framedBufferSize has room for that fetch too. Pages that are never touched take no memory.
	framedBufferSize = 2 * FramedSize
	framedBuffers    = 3
)

// An Extent is where some frames lie in their object.
type Extent struct {
	Position int64 `json:"position"`
	Size     int64 `json:"size"`
}

// A FrameWriter makes one object of a backup in memory. It must be closed.
type FrameWriter struct {
	backup     Backup
	codec      codec
	encryption *encryptionJSON
	// buffer is the one that must be given back, or nil. data lies in it, unless a huge batch has made it move.
	buffer, data []byte
	// joined is room for a payload that must be compressed or encrypted as one.
	joined []byte
}

// NewFrameWriter waits for one of the backup's buffers.
func (b Backup) NewFrameWriter(ctx context.Context) (*FrameWriter, error) {
	w, err := b.newUnbufferedWriter()
	if err != nil {
		return nil, err
	}
	w.buffer, err = b.bucket.backupBuffers.get(ctx, 0)
	w.data = w.buffer
	return w, err
}

func (b Backup) newUnbufferedWriter() (w *FrameWriter, err error) {
	w = &FrameWriter{backup: b}
	w.encryption, err = b.bucket.keys.newKey(&w.codec)
	return w, err
}

// PutDocument writes an object that has only a table of contents. It waits for no buffer.
func (b Backup) PutDocument(ctx context.Context, name string, contents []byte) error {
	w, err := b.newUnbufferedWriter()
	if err != nil {
		return err
	}
	return w.Put(ctx, name, contents)
}

// Position returns where the next frame will begin.
func (w *FrameWriter) Position() int64 { return int64(len(w.data)) }

// Add appends one frame with some runs of whole batches.
func (w *FrameWriter) Add(runs ...[]byte) {
	first, _ := segment.ParseBatch(runs[0]) // The caller has checked them.
	compression := w.backup.bucket.compression
	w.addFrame(compression == CompressAll || (compression == CompressPlain && !first.Compressed), runs...)
}

func (w *FrameWriter) addFrame(compresses bool, runs ...[]byte) {
	c := w.codec
	start := len(w.data)
	w.data = append(w.data, make([]byte, frameHeaderSize)...)
	if compresses {
		c.zstd = w.backup.bucket.zstd
		w.data[start+frameCompressedAt] = 1
	}
	var plainSize int
	if c.transforms() {
		w.joined = appendAll(w.joined[:0], runs)
		plainSize = len(w.joined)
		w.data = slices.Grow(w.data, int(maxStoredSize(int64(plainSize))))
		w.data = append(w.data, c.encode(w.data[len(w.data):], w.joined)...)
	} else {
		w.data = appendAll(w.data, runs)
		plainSize = len(w.data) - start - frameHeaderSize
	}
	frame := w.data[start:]
	binary.BigEndian.PutUint32(frame[frameStoredSizeAt:], uint32(len(frame)-frameHeaderSize))
	binary.BigEndian.PutUint32(frame[framePlainSizeAt:], uint32(plainSize))
	binary.BigEndian.PutUint32(frame, crc32.Checksum(frame[frameStoredSizeAt:], castagnoli))
}

func appendAll(dst []byte, runs [][]byte) []byte {
	for _, run := range runs {
		dst = append(dst, run...)
	}
	return dst
}

// Put ends the object with its table of contents, and uploads it.
func (w *FrameWriter) Put(ctx context.Context, name string, contents []byte) error {
	contentsAt := len(w.data)
	w.addFrame(true, contents)
	keyAt := len(w.data)
	if w.encryption != nil {
		key, _ := json.Marshal(w.encryption) // None of its fields can fail.
		w.data = append(w.data, key...)
	}
	keySize := len(w.data) - keyAt
	w.data = binary.BigEndian.AppendUint32(w.data, uint32(keyAt-contentsAt))
	w.data = binary.BigEndian.AppendUint32(w.data, uint32(keySize))
	w.data = binary.BigEndian.AppendUint32(w.data, crc32.Checksum(w.data[keyAt:], castagnoli))
	w.data = append(w.data, framedMagic...)
	return w.backup.bucket.putYielding(ctx, w.backup.folder+name, w.data)
}

// Close gives the buffer back.
func (w *FrameWriter) Close() {
	if w.buffer != nil {
		w.backup.bucket.backupBuffers.put(w.buffer)
	}
	w.buffer = nil
	w.data = nil
}
