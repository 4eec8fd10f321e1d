package segment_test

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/tierd/tierd/segment"
)

func idOf(t *testing.T, spacedHex string) segment.UUID {
	id, err := hex.DecodeString(strings.ReplaceAll(spacedHex, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return segment.UUID(id)
}

func TestTheGoldenIDsOfReplacements(t *testing.T) {
	const kafkas = "619f8a9817af 4577a9 41 1131 3f895306"
	for _, c := range []struct {
		old        string
		more       segment.Marks
		want       string
		generation int
		marks      segment.Marks
	}{
		{kafkas, 0, "619f8a9817af 544452 00 0001 01020304", 1, 0},
		{kafkas, segment.Lossy, "619f8a9817af 544452 01 0001 01020304", 1, segment.Lossy},
		{kafkas, segment.Erased, "619f8a9817af 544452 02 0001 01020304", 1, segment.Erased},
		{kafkas, segment.Rebuilt, "619f8a9817af 544452 04 0001 01020304", 1, segment.Rebuilt},
		{"619f8a9817af 544452 01 00ff 3f895306", segment.Erased, "619f8a9817af 544452 03 0100 01020304", 256, segment.Lossy | segment.Erased},
		{"619f8a9817af 544452 04 fffe 3f895306", 0, "619f8a9817af 544452 04 ffff 01020304", segment.MaxGeneration, segment.Rebuilt},
	} {
		old, golden := idOf(t, c.old), idOf(t, c.want)
		got := old.Successor(c.more)
		if [12]byte(got[:]) != [12]byte(golden[:]) || got == old.Successor(c.more) {
			t.Errorf("%s is followed by %x, want %s with a random end", c.old, got[:], c.want)
		}
		if !golden.IsReplacement() || golden.Generation() != c.generation || !golden.SameFamily(old) {
			t.Errorf("%s reads as generation %d", c.want, golden.Generation())
		}
		for _, mark := range []segment.Marks{segment.Lossy, segment.Erased, segment.Rebuilt} {
			if golden.Has(mark) != (c.marks&mark != 0) {
				t.Errorf("%s has the mark %d: %t", c.want, mark, golden.Has(mark))
			}
		}
	}
}

func TestOtherIDsAreNoReplacements(t *testing.T) {
	replacement := idOf(t, "619f8a9817af 544452 07 0001 01020304")
	for _, text := range []string{"619f8a9817ae 4577a9 07 0001 01020304", "719f8a9817af 544453 07 0001 01020304", "619f8a0017af 544452 08 0001 01020304"} {
		id := idOf(t, text)
		if id.IsReplacement() || id.Generation() != 0 || id.Has(segment.Lossy|segment.Erased|segment.Rebuilt) || id.SameFamily(replacement) {
			t.Errorf("%s reads as a replacement, or as one of its family", text)
		}
	}
}
