package gateway

import (
	"encoding/binary"
	"fmt"
	"iter"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A frame is one request or reply on the wire. It begins with the size of the rest.
const (
	sizeBytes        = 4
	keyBytes         = 2
	correlationBytes = 4
	errorCodeBytes   = 2
	// replyHeadBytes is the length of the fields with which every reply begins.
	replyHeadBytes = sizeBytes + correlationBytes
)

// requestSize reads the size with which a request begins.
func requestSize(head []byte) (int, error) {
	size := binary.BigEndian.Uint32(head)
	if size > maxFrame {
		return 0, fmt.Errorf("%w: its frame claims %d bytes, and the limit is %d; check that it and the gateway agree on TLS",
			errRefused, size, maxFrame)
	}
	return int(size), nil
}

func requestTooLarge(key kmsg.Key, size, limit int) error {
	return fmt.Errorf("%w: its %s request has %d bytes, and the limit is %d", errRefused, key.Name(), size, limit)
}

// setFrameSize overwrites the size at the start of frame, and returns frame.
func setFrameSize(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-sizeBytes))
	return frame
}

// inSteps yields the bytes of pieces in order, size of them at a time, and copies none.
func inSteps(pieces net.Buffers, size int) iter.Seq[net.Buffers] {
	return func(yield func(net.Buffers) bool) {
		var step net.Buffers
		room := size
		for _, piece := range pieces {
			for len(piece) > room {
				if !yield(append(step, piece[:room])) {
					return
				}
				piece = piece[room:]
				step = nil
				room = size
			}
			step = append(step, piece)
			room -= len(piece)
		}
		yield(step)
	}
}

// hasTaggedReplyHeader is false for ApiVersions, whose reply a client must read before it knows the broker's versions.
func hasTaggedReplyHeader(request kmsg.Request) bool {
	return request.IsFlexible() && request.Key() != int16(kmsg.ApiVersions)
}
