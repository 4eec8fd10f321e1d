package integration

import (
	"fmt"
	"slices"
	"time"
)

// A catField is a key and a value as `tierd cat` prints them.
type catField struct {
	Key, Value             *string
	KeyBase64, ValueBase64 []byte
}

// A catLine is a whole record.
type catLine struct {
	Offset    int64
	Time      *time.Time
	Timestamp *int64
	catField
	Headers []catField
}

func (f catField) bytes() (key, value []byte) {
	key, value = f.KeyBase64, f.ValueBase64
	if f.Key != nil {
		key = []byte(*f.Key)
	}
	if f.Value != nil {
		value = []byte(*f.Value)
	}
	return key, value
}

func (l catLine) timestamp() int64 {
	switch {
	case l.Time != nil:
		return l.Time.UnixMilli()
	case l.Timestamp != nil:
		return *l.Timestamp
	}
	return -1
}

// describeField tells null from empty.
func describeField(key, value []byte) string {
	return fmt.Sprintf(" %v%q=%v%q", key == nil, key, value == nil, value)
}

func (l catLine) String() string {
	text := fmt.Sprint(l.Offset, l.timestamp()) + describeField(l.bytes())
	for _, h := range l.Headers {
		text += describeField(h.bytes())
	}
	return text
}

// compareCat reads one partition, from its start or from some offset.
func (s *subject) compareCat() {
	p, uncommitted := s.random.Int32N(twinPartitions-1), s.random.IntN(2) == 0
	from := oneOf(s.random, 0, max(s.someOffset(p), 0))
	var got, want []string
	for _, l := range lines[catLine](s.t, s.broker.File(), 0, "cat", s.topic, fmt.Sprint("--partition=", p), fmt.Sprint("--offset=", from), fmt.Sprint("--uncommitted=", uncommitted)) {
		got = append(got, l.String())
	}
	for _, b := range s.logs[p].between(from, s.ends[p]) {
		for _, r := range b.records {
			text := fmt.Sprint(r.Offset, s.tieredTime(p, r.Timestamp)) + describeField(r.Key, r.Value)
			for _, h := range r.Headers {
				text += describeField([]byte(h.Key), h.Value)
			}
			if from <= r.Offset && r.Offset < s.ends[p] && !b.Control && (uncommitted || !b.aborted) {
				want = append(want, text)
				s.counts.add("records that cat printed")
			}
		}
	}
	if !slices.Equal(got, want) {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		s.t.Fatalf("cat of partition %d from offset %d prints %d records, want %d; they part at\n%.300s\n%.300s", p, from, len(got), len(want), got[i:min(i+1, len(got))], want[i:min(i+1, len(want))])
	}
}
