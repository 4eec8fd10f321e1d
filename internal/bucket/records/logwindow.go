package records

import (
	"bytes"
	"slices"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A logWindow holds the bytes of a log from a position on, as far as they have been asked for.
type logWindow struct {
	pull func() (rsm.LogPart, error, bool)
	// end is how many bytes of the log belong to the segment.
	end      int64
	position int64
	// unread lies at the end of buffer.
	buffer, unread []byte
	// parts are those that reach into unread.
	parts     []trustedPart
	sawDamage bool
	err       error
}

type trustedPart struct {
	end   int64
	trust rsm.Trust
}

// peek returns the next n bytes, or fewer if the log ends first, or cannot be read. They are valid until the next call.
func (w *logWindow) peek(n int) []byte {
	n = int(min(int64(n), w.end-w.position))
	for len(w.unread) < n && w.err == nil {
		part, err, ok := w.pull()
		w.err = err
		if !ok {
			break
		}
		if len(w.unread) < len(w.buffer) {
			w.buffer = w.buffer[:copy(w.buffer, w.unread)]
		}
		w.buffer = append(w.buffer, part.Data...)
		w.unread = w.buffer
		w.parts = append(w.parts, trustedPart{end: w.position + int64(len(w.unread)), trust: part.Trust})
		w.sawDamage = w.sawDamage || part.Trust == rsm.Damaged
	}
	return w.unread[:min(n, len(w.unread))]
}

func (w *logWindow) discard(n int) {
	w.unread = w.unread[n:]
	w.position += int64(n)
	w.parts = slices.DeleteFunc(w.parts, func(p trustedPart) bool { return p.end <= w.position })
}

// trust returns the least that the next n bytes have.
func (w *logWindow) trust(n int64) (least rsm.Trust) {
	for _, p := range w.parts {
		least = max(least, p.trust)
		if p.end >= w.position+n {
			break
		}
	}
	return least
}

// damagedEnd returns where the last damaged part ends of those that the next n bytes reach into, or 0 if none is damaged.
func (w *logWindow) damagedEnd(n int) (end int64) {
	reach := w.position + int64(len(w.peek(n)))
	for _, p := range w.parts {
		if p.trust == rsm.Damaged {
			end = min(p.end, w.end)
		}
		if p.end >= reach {
			break
		}
	}
	return end
}

// skipToMagic moves on by a byte at least, to where a batch of the current format could begin.
func (w *logWindow) skipToMagic() {
	const magic, lookAhead = 2, 64 << 10
	ahead := w.peek(lookAhead)
	skipped := len(ahead)
	if rest := ahead[min(len(ahead), segment.MagicAt+1):]; len(rest) > 0 {
		skipped = len(rest)
		if i := bytes.IndexByte(rest, magic); i >= 0 {
			skipped = i + 1
		}
	}
	w.discard(skipped)
}
