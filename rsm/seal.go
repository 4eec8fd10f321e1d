package rsm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"regexp"

	"github.com/tierd/tierd/segment"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A seal is the last field of a JSON object: the CRC-32C of all the bytes before it.
type seal struct {
	format  string
	pattern *regexp.Regexp
}

const blankSeal = "00000000"

func newSeal(field, closing string) seal {
	return seal{`"` + field + `":"%08x"` + closing, regexp.MustCompile(`^"` + field + `":"[0-9a-f]{8}"` + closing + `$`)}
}

func (s seal) split(data []byte) (body, tail, want []byte) {
	at := max(0, len(data)-len(fmt.Sprintf(s.format, 0)))
	return data[:at], data[at:], fmt.Appendf(nil, s.format, crc32.Checksum(data[:at], castagnoli))
}

// marshal takes a value whose last field is blankSeal.
func (s seal) marshal(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	body, _, tail := s.split(data)
	return append(body, tail...), err
}

func (s seal) check(data []byte) (sealed bool, err error) {
	_, tail, want := s.split(data)
	if sealed = s.pattern.Match(tail); sealed && !bytes.Equal(tail, want) {
		err = fmt.Errorf("%w: it fails its checksum", segment.ErrCorrupt)
	}
	return sealed, err
}
