package gateway

import (
	"math/bits"
	"sync"
)

// pools hold the free buffers by their size class. One of class c has room for 1<<c bytes, plus frameSlack.
// Allocating them anew would cost more than a reply's copies do.
var pools [32]sync.Pool

// frameSlack is the room for a frame's other fields, so that a power of two of records needs no buffer of twice that.
const frameSlack = 4096

// sizeClass returns the smallest class whose buffers have room for n bytes.
func sizeClass(n int) int {
	needed := max(n-frameSlack, 1)
	return bits.Len(uint(needed - 1))
}

// bufferSize returns the memory of a buffer with room for n bytes.
func bufferSize(n int) int64 { return 1<<sizeClass(n) + frameSlack }

// takeBuffer returns an empty buffer with room for n bytes.
func takeBuffer(n int) *[]byte {
	buffer, ok := pools[sizeClass(n)].Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, 0, bufferSize(n)))
	}
	return buffer
}

func returnBuffer(buffer *[]byte) { pools[sizeClass(cap(*buffer))].Put(buffer) }
