package journal

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/ordered"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// Version is that of a backup's names, tables of contents and restore points.
const Version = 1

// The objects with records are named as below. A backup segment's name has all that its table of contents says,
// so that a listing is enough to plan with. Times are in Unix milliseconds.
//
//	journal/<time>.<broker>.<token>
//	segments/<topic id>/<partition>/<first>.<last>.<epoch>.<previous>.<pass>.<flags>.<size>.<min time>.<max time>.<time>.<token>
const (
	journalFolder  = "journal/"
	segmentsFolder = "segments/"
	// parallelReads is how many tables of contents are read side by side.
	parallelReads = 16
)

// An Object is a journal object or a backup segment, as a listing shows it.
type Object struct {
	rsm.Object
	// Written is by the clock of its writer.
	Written time.Time
	// framed is nil for a backup segment, which is always read whole.
	framed *rsm.Framed
}

// token makes a name that no other object has.
func token() string { return rand.Text()[:10] }

// scanName parses the fields of a name, which are joined by dots, and ignores any after them.
func scanName(name string, into ...any) error {
	_, err := fmt.Sscan(strings.ReplaceAll(name, ".", " "), into...)
	return err
}

// contentsJSON is the table of contents of a journal object or a backup segment.
type contentsJSON struct {
	Version   int           `json:"version"`
	Stretches []stretchJSON `json:"stretches"`
}

type stretchJSON struct {
	Key
	Stretch
	Frames rsm.Extent `json:"frames"`
}

func encodeContents(stretches []stretchJSON) []byte {
	data, _ := json.Marshal(contentsJSON{Version: Version, Stretches: stretches}) // None of its fields can fail.
	return data
}

// decode reads a table of contents or a restore point, whose version then lies in the given field.
func decode(b rsm.Backup, name string, data []byte, document any, version *int) error {
	err := json.Unmarshal(data, document)
	if *version > Version {
		return fmt.Errorf("read %s: %w: version %d; upgrade tierd", b.Key(name), errors.ErrUnsupported, *version)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w: %w", b.Key(name), segment.ErrCorrupt, err)
	}
	return nil
}

func journalName(written time.Time) string {
	return fmt.Sprintf("%s%013d", journalFolder, written.UnixMilli())
}

func journalObjectName(written time.Time, broker int32, token string) string {
	return fmt.Sprintf("%s.%d.%s", journalName(written), broker, token)
}

// parseJournalObject reverses journalObjectName.
func parseJournalObject(o rsm.Object) (_ *Object, ok bool) {
	var writtenText, token string
	var broker int32
	// A bad field fails the comparison below. The time is scanned as text, or a leading zero would make it octal.
	_ = scanName(strings.TrimPrefix(o.Key, journalFolder), &writtenText, &broker, &token)
	written, _ := strconv.ParseInt(writtenText, 10, 64)
	listed := &Object{Object: o, Written: time.UnixMilli(written)}
	return listed, journalObjectName(listed.Written, broker, token) == o.Key
}

// A Window chooses journal objects by when they were written. A zero time sets no limit.
type Window struct {
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
}

// ListJournal yields the journal objects of a window, the oldest first, or ends with an error. It skips names of unknown forms.
func ListJournal(ctx context.Context, b rsm.Backup, w Window) iter.Seq2[*Object, error] {
	var after string
	if !w.From.IsZero() {
		after = journalName(w.From)
	}
	return func(yield func(*Object, error) bool) {
		for o, err := range b.List(ctx, journalFolder, after) {
			if err != nil {
				yield(nil, err)
				return
			}
			listed, ok := parseJournalObject(o)
			if !ok {
				continue
			}
			isBeyond := !w.To.IsZero() && listed.Written.After(w.To)
			if isBeyond || !yield(listed, nil) {
				return
			}
		}
	}
}

func partitionFolder(k Key) string {
	return fmt.Sprintf("%s%s/%d/", segmentsFolder, k.TopicID, k.Index)
}

func segmentName(k Key, s Stretch, written time.Time, token string) string {
	return fmt.Sprintf("%s%d.%d.%d.%d.%d.%d.%d.%d.%d.%d.%s", partitionFolder(k),
		s.First, s.Last, s.Epoch, s.Previous, s.Pass, s.Flags, s.Size, s.MinTimestamp, s.MaxTimestamp, written.UnixMilli(), token)
}

// parseSegment reverses segmentName.
func parseSegment(o rsm.Object) (k Key, s Stretch, ok bool) {
	var topicID, token string
	var written int64
	fields := strings.ReplaceAll(strings.TrimPrefix(o.Key, segmentsFolder), "/", ".")
	// A bad field fails the comparison below.
	_ = scanName(fields, &topicID, &k.Index,
		&s.First, &s.Last, &s.Epoch, &s.Previous, &s.Pass, &s.Flags, &s.Size, &s.MinTimestamp, &s.MaxTimestamp, &written, &token)
	_ = k.TopicID.UnmarshalText([]byte(topicID))
	s.object = &Object{Object: o, Written: time.UnixMilli(written)}
	return k, s, segmentName(k, s, s.object.Written, token) == o.Key
}

// ListSegments returns the backup segments of one partition, in no order.
func ListSegments(ctx context.Context, b rsm.Backup, k Key) ([]Stretch, error) {
	segments, err := listSegmentsIn(ctx, b, partitionFolder(k))
	return segments[k], err
}

// ListAllSegments yields the backup segments of one topic after another, or ends with an error.
func ListAllSegments(ctx context.Context, b rsm.Backup) iter.Seq2[map[Key][]Stretch, error] {
	list := func(ctx context.Context, folder string) (map[Key][]Stretch, error) {
		return listSegmentsIn(ctx, b, folder)
	}
	return ordered.Map(ctx, b.Folders(ctx, segmentsFolder), parallelReads, list)
}

func listSegmentsIn(ctx context.Context, b rsm.Backup, folder string) (map[Key][]Stretch, error) {
	segments := map[Key][]Stretch{}
	for o, err := range b.List(ctx, folder, "") {
		if err != nil {
			return nil, err
		}
		if k, s, ok := parseSegment(o); ok {
			segments[k] = append(segments[k], s)
		}
	}
	return segments, nil
}
