package chunkcache

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// A chunk's file, version 1, is named
//
//	<chunk key, 32 hex digits><random, 8><CRC-32C of those 40 digits, 8>.tierd1
//
// so a file is known as ours by its name, whatever has happened to its content.
// It has one slot for each block:
//
//	size  field
//	n     the block: 256 KiB, or less at the end of the object
//	4     CRC-32C of the chunk key, the slot's number (1 byte) and the block, big-endian
//
// A slot that was never written, or was damaged, or came from another file,
// fails its CRC. So there is no header to trust, and nothing to sync.
const (
	fileSuffix = ".tierd1"
	crcSize    = 4
	slotSize   = BlockSize + crcSize
	diskUnit   = 4096
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errBadBlock = errors.New("a cached block fails its checksum")
)

func fileSize(o Object, chunk int) int64 {
	n := min(ChunkSize, o.Size-int64(chunk)*ChunkSize)
	return n + (n+BlockSize-1)/BlockSize*crcSize
}

// roomFor is what a file of size bytes takes from the disk.
func roomFor(size int64) int64 { return (size + diskUnit - 1) / diskUnit * diskUnit }

func fileName(stem string) string {
	return fmt.Sprintf("%s%08x%s", stem, crc32.Checksum([]byte(stem), castagnoli), fileSuffix)
}

// newPath is unique, so that removing an old file cannot hit its successor.
func (c *Cache) newPath(key chunkKey) string {
	return filepath.Join(c.dir, fileName(fmt.Sprintf("%x%08x", key, rand.Uint32())))
}

func parseFileName(name string) (key chunkKey, ours bool) {
	const keyDigits, stemDigits = 32, 40
	if len(name) < stemDigits || name != fileName(name[:stemDigits]) {
		return key, false
	}
	_, err := hex.Decode(key[:], []byte(name[:keyDigits]))
	return key, err == nil
}

func (e *entry) salt(slot int) []byte { return append(e.key[:], byte(slot)) }

func (e *entry) checksum(slot int, block []byte) uint32 {
	return crc32.Update(crc32.Checksum(e.salt(slot), castagnoli), castagnoli, block)
}

// appendBlock returns dst as it was if it fails.
func (e *entry) appendBlock(dst []byte, slot, size int) ([]byte, error) {
	if e.blocks != nil {
		return append(dst, e.blocks[slot]...), nil
	}
	f, err := os.Open(e.path)
	if err != nil {
		return dst, err
	}
	defer f.Close()
	dst = slices.Grow(dst, size+crcSize)
	p := dst[len(dst):][:size+crcSize]
	if _, err := f.ReadAt(p, int64(slot)*slotSize); err != nil {
		return dst, err
	}
	if e.checksum(slot, p[:size]) != binary.BigEndian.Uint32(p[size:]) {
		return dst, errBadBlock
	}
	return dst[:len(dst)+size], nil
}

// A writer keeps the file of the chunk that a download is in open.
type writer struct {
	entry *entry
	file  *os.File
}

func (w *writer) writeBlock(e *entry, slot int, block []byte, fileSize int64) (err error) {
	if w.entry != e {
		w.close()
		if w.file, err = os.OpenFile(e.path, os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600); err != nil {
			return err
		}
		// The full size from the start, so that a restart finds the same reservation.
		w.entry, err = e, w.file.Truncate(fileSize)
	}
	at := int64(slot) * slotSize
	if err == nil {
		_, err = w.file.WriteAt(block, at)
	}
	if err == nil {
		_, err = w.file.WriteAt(binary.BigEndian.AppendUint32(nil, e.checksum(slot, block)), at+int64(len(block)))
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
