package chunkcache

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

// A chunk's file holds its bytes, and then 4 for each block: the CRC-32C of the chunk
// key, the block's number in the chunk (1 byte) and the block, big-endian. The
// CRCs stand apart, as the kernel takes blocks that are aligned for a third less CPU.
//
// A block that was never written, or was damaged, or came from another file,
// fails its CRC. So there is no header to trust, and nothing to sync.
const (
	crcSize  = 4
	diskUnit = 4096
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errBadBlock = errors.New("a cached block fails its checksum")
)

func (o Object) chunkSize(chunk int) int64 { return min(ChunkSize, o.Size-int64(chunk)*ChunkSize) }

func fileSize(o Object, chunk int) int64 {
	n := o.chunkSize(chunk)
	return n + (n+BlockSize-1)/BlockSize*crcSize
}

// roomFor is what a file of size bytes takes from the disk.
func roomFor(size int64) int64 { return (size + diskUnit - 1) / diskUnit * diskUnit }

// locate returns where a block of o lies, which belongs to e.
func (e *entry) locate(o Object, block int) Place {
	slot := block % blocksPerChunk
	return Place{
		Path: e.path, Offset: slot * BlockSize, Size: o.blockSize(block),
		CRCOffset: int(o.chunkSize(block/blocksPerChunk)) + slot*crcSize, Salt: append(e.key[:], byte(slot)),
	}
}

func (p Place) crc(block []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.Checksum(p.Salt, castagnoli), castagnoli, block))
}

// appendBlock returns dst as it was if it fails.
func (e *entry) appendBlock(dst []byte, o Object, block int) ([]byte, error) {
	if e.blocks != nil {
		return append(dst, e.blocks[block%blocksPerChunk]...), nil
	}
	p := e.locate(o, block)
	f, err := os.Open(p.Path)
	if err != nil {
		return dst, err
	}
	defer f.Close()
	dst = slices.Grow(dst, p.Size)
	content, crc := dst[len(dst):][:p.Size], make([]byte, crcSize)
	if _, err = f.ReadAt(content, int64(p.Offset)); err == nil {
		_, err = f.ReadAt(crc, int64(p.CRCOffset))
	}
	if err == nil && !bytes.Equal(p.crc(content), crc) {
		err = errBadBlock
	}
	if err != nil {
		return dst, err
	}
	return dst[:len(dst)+p.Size], nil
}

// writeSize is small enough to fit the gaps that a broker's deleted logs leave in
// memory. Linux finds each write one free stretch, and a virtual machine gives its
// long ones back to the host, after which their first use costs five times the write.
const writeSize = 32 << 10

// A writer keeps the file of the chunk that a download is in open.
type writer struct {
	entry *entry
	file  *os.File
}

func (w *writer) writeBlock(e *entry, o Object, block int, content []byte) (err error) {
	if w.entry != e {
		w.close()
		if w.file, err = os.OpenFile(e.path, os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600); err != nil {
			return err
		}
		// The full size from the start, so that a restart finds the same reservation.
		w.entry, err = e, w.file.Truncate(fileSize(o, block/blocksPerChunk))
	}
	p := e.locate(o, block)
	for at := 0; at < len(content) && err == nil; at += writeSize {
		_, err = w.file.WriteAt(content[at:min(at+writeSize, len(content))], int64(p.Offset+at))
	}
	if err == nil {
		_, err = w.file.WriteAt(p.crc(content), int64(p.CRCOffset))
	}
	return err
}

func (w *writer) close() {
	if w.file != nil {
		_ = w.file.Close() // a block that was not written after all fails its checksum
	}
	*w = writer{}
}

func (e *entry) removeFile() error {
	if err := os.Remove(e.path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	return nil
}
