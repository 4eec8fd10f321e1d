package rsm

import (
	"encoding/binary"
	"math/bits"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tierd/tierd/segment"
)

// CustomFields select the custom metadata that Aiven's plugin can leave in the
// broker's records, for other tools to read. tierd itself reads only the prefix.
type CustomFields uint8

// The fields. A bit's number is its tag.
const (
	RemoteSize CustomFields = 1 << iota
	ObjectPrefix
	ObjectKey
)

// customMetadata is a block of Kafka's tagged fields, or nil.
func (b *Bucket) customMetadata(m segment.Metadata, size int64) []byte {
	if b.custom == 0 {
		return nil
	}
	data := []byte{byte(bits.OnesCount8(uint8(b.custom)))}
	for tag, value := range [][]byte{
		binary.AppendVarint(nil, size),
		kbin.AppendCompactString(nil, b.prefix),
		kbin.AppendCompactString(nil, strings.TrimPrefix(b.stem(m), b.prefix)),
	} {
		if b.custom&(1<<tag) != 0 {
			data = append(binary.AppendUvarint(append(data, byte(tag)), uint64(len(value))), value...)
		}
	}
	return data
}

// recordedPrefix returns the field ObjectPrefix, if custom has it.
func recordedPrefix(custom []byte) (prefix string, ok bool) {
	r := kbin.Reader{Src: custom}
	for fields := r.Uvarint(); fields > 0 && r.Ok(); fields-- {
		tag := r.Uvarint()
		value := kbin.Reader{Src: r.Span(int(r.Uvarint()))}
		if tag == uint32(bits.TrailingZeros8(uint8(ObjectPrefix))) {
			prefix = value.CompactString()
			return prefix, r.Ok() && value.Ok()
		}
	}
	return "", false
}
