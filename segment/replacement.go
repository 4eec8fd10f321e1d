package segment

import (
	"crypto/rand"
	"encoding/binary"
	"math"
)

// Stored history changes only by replacement: a new segment, with the same offsets and epochs, takes the place of an old one.
// A segment and all that follow it in this way are a family. The id of a replacement says so, which
// lets a listing of the bucket and the metadata tell the same story, with no other record.
//
//	offset  size  field
//	0       6     the first bytes of the id of the family's first segment
//	6       3     "TDR", which no id of Kafka's has there
//	9       1     its [Marks]
//	10      2     its generation, big-endian: 1 for the first replacement
//	12      4     random
const (
	familySize       = 6
	replacementMagic = "TDR"
	marksAt          = 9
	generationAt     = 10
	randomAt         = 12

	// MaxGeneration is how often a segment can be replaced.
	MaxGeneration = math.MaxUint16
)

// Marks say what has happened to a segment's family. A replacement inherits them.
type Marks uint8

// The marks. Their values are part of the stored format.
const (
	// Lossy says that records were lost, and that an operator has accepted that.
	Lossy Marks = 1 << iota
	// Erased says that records were erased, which other copies of the log may still have.
	Erased
	// Rebuilt says that the producer snapshot was lost, and that an empty one stands in for it.
	Rebuilt

	allMarks = Lossy | Erased | Rebuilt
)

// IsReplacement reports whether the segment with this id has taken the place of another, or was meant to.
func (u UUID) IsReplacement() bool {
	return string(u[familySize:marksAt]) == replacementMagic && Marks(u[marksAt]) <= allMarks
}

// Generation returns 0 for a segment that is no replacement.
func (u UUID) Generation() int {
	if !u.IsReplacement() {
		return 0
	}
	return int(binary.BigEndian.Uint16(u[generationAt:]))
}

// Has reports whether the segment with this id has one of some marks.
func (u UUID) Has(marks Marks) bool { return u.IsReplacement() && Marks(u[marksAt])&marks != 0 }

// A Family is what the ids of a family's segments share.
type Family [familySize]byte

// Family tells apart the families of segments that start at the same offset of one partition.
func (u UUID) Family() Family { return Family(u[:]) }

// SameFamily is for the ids of two segments that start at the same offset of one partition.
func (u UUID) SameFamily(other UUID) bool { return u.Family() == other.Family() }

// Successor returns a new id for a replacement of the segment with this one. Its generation must be below [MaxGeneration].
func (u UUID) Successor(more Marks) UUID {
	next := u
	copy(next[familySize:], replacementMagic)
	next[marksAt] = byte(more)
	if u.IsReplacement() {
		next[marksAt] |= u[marksAt]
	}
	binary.BigEndian.PutUint16(next[generationAt:], uint16(u.Generation()+1))
	_, _ = rand.Read(next[randomAt:]) // It never fails.
	return next
}
