package records

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/tierd/tierd/internal/human"
	"github.com/tierd/tierd/internal/kafka/batch"
)

const (
	// noTimestamp is what Kafka gives a record that has no timestamp.
	noTimestamp = -1
	// textPiece is how many bytes of a text are escaped at a time. Escapes can make a text six times as long.
	textPiece = 16 << 10
)

// A Printer writes records as `tierd cat` prints them: one JSON object a line. It writes
// keys and values in pieces, so that it needs no further memory for a huge one.
type Printer struct {
	out *bufio.Writer
	// encoder writes to escaped.
	encoder *json.Encoder
	escaped bytes.Buffer
}

// NewPrinter returns a Printer that leaves it to out to remember a failure, and to the caller to flush.
func NewPrinter(out *bufio.Writer) *Printer {
	p := &Printer{out: out}
	p.encoder = json.NewEncoder(&p.escaped)
	p.encoder.SetEscapeHTML(false)
	return p
}

// Print writes a record of a partition. A time before 1970 or after 9999 is given as a timestamp.
func (p *Printer) Print(partition int32, r batch.Record) {
	fmt.Fprintf(p.out, `{"partition":%d,"offset":%d`, partition, r.Offset)
	if stamp := human.Stamp(r.Timestamp); !stamp.IsZero() {
		fmt.Fprintf(p.out, `,"time":"%s"`, stamp.Format(time.RFC3339Nano))
	} else if r.Timestamp != noTimestamp {
		fmt.Fprintf(p.out, `,"timestamp":%d`, r.Timestamp)
	}
	p.field(`,"key`, r.Key)
	p.field(`,"value`, r.Value)
	before := `,"headers":[`
	for _, h := range r.Headers {
		p.write(before)
		before = ","
		p.field(`{"key`, []byte(h.Key))
		p.field(`,"value`, h.Value)
		p.write("}")
	}
	if len(r.Headers) > 0 {
		p.write("]")
	}
	p.write("}\n")
}

// field writes a key or a value, given all up to the end of its name. Bytes that are not UTF-8 get a longer name, and null is left out.
func (p *Printer) field(opening string, data []byte) {
	if data == nil {
		return
	}
	p.write(opening)
	if utf8.Valid(data) {
		p.write(`":"`)
		p.text(data)
	} else {
		p.write(`Base64":"`)
		encoder := base64.NewEncoder(base64.StdEncoding, p.out)
		_, _ = encoder.Write(data)
		_ = encoder.Close()
	}
	p.write(`"`)
}

// text writes UTF-8 as the inside of a JSON string, and so that it cannot drive a terminal.
func (p *Printer) text(data []byte) {
	for len(data) > 0 {
		end := min(len(data), textPiece)
		for end < len(data) && !utf8.RuneStart(data[end]) {
			end++
		}
		p.escaped.Reset()
		_ = p.encoder.Encode(string(data[:end])) // Every string can be encoded.
		quoted := p.escaped.Bytes()
		p.write(human.Printable(string(quoted[len(`"`) : len(quoted)-len("\"\n")])))
		data = data[end:]
	}
}

func (p *Printer) write(text string) { _, _ = p.out.WriteString(text) }
