package gateway

import (
	"encoding/binary"
	"net"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// encodeReply returns the pieces of a frame. Its header begins with room for its size. The records of a fetch are not copied.
func encodeReply(header []byte, response kmsg.Response) net.Buffers {
	pieces := net.Buffers{header}
	if resp, isFetch := response.(*kmsg.FetchResponse); isFetch {
		pieces = append(pieces, encodeFetch(resp)...)
	} else {
		pieces = append(pieces, response.AppendTo(nil))
	}
	size := -sizeBytes
	for _, piece := range pieces {
		size += len(piece)
	}
	binary.BigEndian.PutUint32(header, uint32(size))
	return pieces
}

// encodeFetch encodes resp with its records empty, and again with them null. The two differ
// just in the lengths of the records, which shows where those belong. It takes the records out of resp.
func encodeFetch(resp *kmsg.FetchResponse) (pieces net.Buffers) {
	var filled []*kmsg.FetchResponseTopicPartition
	var records [][]byte
	for _, answer := range answersIn(resp) {
		if len(answer.RecordBatches) > 0 {
			filled = append(filled, answer)
			records = append(records, answer.RecordBatches)
			answer.RecordBatches = []byte{}
		}
	}
	empty := resp.AppendTo(nil)
	for _, answer := range filled {
		answer.RecordBatches = nil
	}
	null := resp.AppendTo(make([]byte, 0, len(empty)))

	emptyLength := len(appendLength(nil, resp, 0))
	for _, batches := range records {
		at := 0
		for empty[at] == null[at] {
			at++
		}
		before := empty[:at:at] // It has no spare capacity, so that appending leaves the rest as it is.
		pieces = append(pieces, appendLength(before, resp, len(batches)), batches)
		empty = empty[at+emptyLength:]
		null = null[at+emptyLength:]
	}
	if len(empty) > 0 {
		pieces = append(pieces, empty)
	}
	return pieces
}

func appendLength(dst []byte, resp *kmsg.FetchResponse, length int) []byte {
	if resp.IsFlexible() {
		return kbin.AppendUvarint(dst, uint32(length+1))
	}
	return kbin.AppendInt32(dst, int32(length))
}
