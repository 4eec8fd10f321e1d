package rsm

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"

	"github.com/tierd/tierd/segment"
)

// likelyEndSize is how much of an object's end is asked for at first. It mostly holds the table of contents.
const likelyEndSize = 64 << 10

var errBadFrame = fmt.Errorf("%w: a frame is cut short, or fails its checksum", segment.ErrCorrupt)

// A Framed is an object of a backup whose key is unwrapped. It is safe for concurrent use.
type Framed struct {
	backup Backup
	name   string
	codec  codec
	// keyPair is the id of the pair that wraps its key, or empty.
	keyPair string
}

// KeyPair returns the id of the pair that opens the object, also after [ErrNoKey]. It is empty if the object is not encrypted.
func (f *Framed) KeyPair() string { return f.keyPair }

// Open returns an object that a listing has shown, and its table of contents. Its errors are those of [Bucket.Open].
func (b Backup) Open(ctx context.Context, o Object) (f *Framed, contents []byte, err error) {
	f = &Framed{backup: b, name: o.Key}
	contents, err = retryRead(ctx, func() ([]byte, error) {
		contents, _, err := f.readEnd(ctx, o.Size, min(o.Size, likelyEndSize))
		return contents, err
	})
	return f, contents, f.named(err)
}

// ReadWhole returns the table of contents of an object, and the payloads of its other frames. It makes one request.
func (b Backup) ReadWhole(ctx context.Context, o Object) (contents []byte, payloads [][]byte, err error) {
	f := &Framed{backup: b, name: o.Key}
	payloads, err = retryRead(ctx, func() (_ [][]byte, err error) {
		var frames []byte
		contents, frames, err = f.readEnd(ctx, o.Size, o.Size)
		if err != nil {
			return nil, err
		}
		return f.decodeAll(frames)
	})
	return contents, payloads, f.named(err)
}

// Read returns the payloads of some frames.
func (f *Framed) Read(ctx context.Context, e Extent) ([][]byte, error) {
	payloads, err := retryRead(ctx, func() ([][]byte, error) {
		frames, err := f.get(ctx, e.Position, e.Size)
		if err != nil {
			return nil, err
		}
		return f.decodeAll(frames)
	})
	return payloads, f.named(err)
}

func (f *Framed) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("read %s: %w", f.backup.Key(f.name), err)
}

func (f *Framed) get(ctx context.Context, position, size int64) ([]byte, error) {
	body, err := f.backup.bucket.store.Get(ctx, f.backup.folder+f.name, position, size)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errBadFrame
	}
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data := make([]byte, size)
	if _, err := io.ReadFull(body, data); err != nil {
		return nil, cutError{err}
	}
	return data, nil
}

// readEnd reads at least the last bytes of an object of that size, and unwraps its key.
// It returns the table of contents, and as much of what lies before that as it has read.
func (f *Framed) readEnd(ctx context.Context, size, last int64) (contents, before []byte, err error) {
	if size < footerSize {
		return nil, nil, errBadFrame
	}
	end, err := f.get(ctx, size-last, last)
	if err != nil {
		return nil, nil, err
	}
	footer := end[last-footerSize:]
	if err := checkMagic(string(footer[footerMagicAt:])); err != nil {
		return nil, nil, err
	}
	contentsSize := int64(binary.BigEndian.Uint32(footer))
	keySize := int64(binary.BigEndian.Uint32(footer[footerKeySizeAt:]))
	needed := contentsSize + keySize + footerSize
	if needed > size {
		return nil, nil, errBadFrame
	}
	if needed > last {
		return f.readEnd(ctx, size, needed)
	}
	keyAt := last - footerSize - keySize
	if crc32.Checksum(end[keyAt:last-footerSize+footerCRCAt], castagnoli) != binary.BigEndian.Uint32(footer[footerCRCAt:]) {
		return nil, nil, errBadFrame
	}
	if err := f.unwrap(end[keyAt : keyAt+keySize]); err != nil {
		return nil, nil, err
	}
	contents, _, err = f.decode(end[last-needed : keyAt])
	return contents, end[:last-needed], err
}

func checkMagic(magic string) error {
	version, isOurs := strings.CutPrefix(magic, framedMagic[:3])
	switch {
	case magic == framedMagic:
		return nil
	case isOurs && "1" < version && version <= "9":
		return fmt.Errorf("%w: version %s of a backup's objects; upgrade tierd", errors.ErrUnsupported, version)
	}
	return errBadFrame
}

func (f *Framed) unwrap(key []byte) error {
	if len(key) == 0 {
		return nil
	}
	var encryption encryptionJSON
	if err := json.Unmarshal(key, &encryption); err != nil {
		return fmt.Errorf("%w: %w", segment.ErrCorrupt, err)
	}
	f.keyPair = encryption.pairID()
	return f.backup.bucket.keys.unwrap(&f.codec, &encryption)
}

func (f *Framed) decodeAll(frames []byte) (payloads [][]byte, err error) {
	for len(frames) > 0 {
		var payload []byte
		payload, frames, err = f.decode(frames)
		if err != nil {
			return nil, err
		}
		payloads = append(payloads, payload)
	}
	return payloads, nil
}

// decode returns the payload of the first of some frames, which it may overwrite, and the other frames.
func (f *Framed) decode(frames []byte) (payload, rest []byte, err error) {
	if len(frames) < frameHeaderSize {
		return nil, nil, errBadFrame
	}
	end := frameHeaderSize + int64(binary.BigEndian.Uint32(frames[frameStoredSizeAt:]))
	if end > int64(len(frames)) || crc32.Checksum(frames[frameStoredSizeAt:end], castagnoli) != binary.BigEndian.Uint32(frames) {
		return nil, nil, errBadFrame
	}
	c := f.codec
	if frames[frameCompressedAt] != 0 {
		c.zstd = f.backup.bucket.zstd
	}
	payload = frames[frameHeaderSize:end]
	if c.transforms() {
		payload, err = c.decode(nil, payload, int(binary.BigEndian.Uint32(frames[framePlainSizeAt:])))
	}
	return payload, frames[end:], err
}
