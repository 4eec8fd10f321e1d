package journal

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/tierd/tierd/rsm"
)

// A restore point's name sorts before those of all earlier ones, so a listing begins with the newest. It also names the
// newest complete point, which may be itself, or has two zeros if there is none.
//
//	points/<the greatest int64, less its serial>.<its time>.<complete point's serial>.<complete point's time>
const pointsFolder = "points/"

// A PointID tells a restore point from the others of its life.
type PointID struct {
	// Serial rises from each point to the next, whatever the clocks of their writers do.
	Serial int64 `json:"serial"`
	// TimeMs is when its ends were read, in Unix milliseconds.
	TimeMs int64 `json:"timeMs"`
}

// IsZero reports whether id names no point.
func (id PointID) IsZero() bool { return id == PointID{} }

// Time returns when the point's ends were read, or the zero time for no point.
func (id PointID) Time() time.Time {
	if id.IsZero() {
		return time.Time{}
	}
	return time.UnixMilli(id.TimeMs).UTC()
}

// Next returns the id of a point that follows id. Its serial is at least its time, so that it also follows the points that a listing has missed.
func (id PointID) Next(at time.Time) PointID {
	return PointID{Serial: max(id.Serial+1, at.UnixMilli()), TimeMs: at.UnixMilli()}
}

// A PointName is what a listing says of a restore point.
type PointName struct {
	PointID
	// Complete is the newest point that its writer knew to be complete.
	Complete PointID
	size     int64
}

func (id PointID) prefix() string {
	return fmt.Sprintf("%s%d.%d.", pointsFolder, math.MaxInt64-id.Serial, id.TimeMs)
}

// String returns the name of the point's object.
func (n PointName) String() string {
	return fmt.Sprintf("%s%d.%d", n.prefix(), n.Complete.Serial, n.Complete.TimeMs)
}

// ParsePointName reports false for an object that is no restore point.
func ParsePointName(o rsm.Object) (PointName, bool) {
	n := PointName{size: o.Size}
	var reversed int64
	// A bad field fails the comparison below.
	_ = scanName(strings.TrimPrefix(o.Key, pointsFolder), &reversed, &n.TimeMs, &n.Complete.Serial, &n.Complete.TimeMs)
	n.Serial = math.MaxInt64 - reversed
	return n, n.String() == o.Key
}

// ListPoints yields the restore points, the newest first, or ends with an error.
func ListPoints(ctx context.Context, b rsm.Backup) iter.Seq2[PointName, error] {
	return listPoints(ctx, b, pointsFolder)
}

func listPoints(ctx context.Context, b rsm.Backup, prefix string) iter.Seq2[PointName, error] {
	return func(yield func(PointName, error) bool) {
		for o, err := range b.List(ctx, prefix, "") {
			if err != nil {
				yield(PointName{}, err)
				return
			}
			if n, ok := ParsePointName(o); ok && !yield(n, nil) {
				return
			}
		}
	}
}

// NewestPoint returns the zero PointName if the backup has no point.
func NewestPoint(ctx context.Context, b rsm.Backup) (PointName, error) {
	for n, err := range ListPoints(ctx, b) {
		return n, err
	}
	return PointName{}, nil
}

// FindPoint reads the point with an id. If there is none, its error matches [rsm.ErrNoObject].
func FindPoint(ctx context.Context, b rsm.Backup, id PointID) (*Point, error) {
	for n, err := range listPoints(ctx, b, id.prefix()) {
		if err != nil {
			return nil, err
		}
		return ReadPoint(ctx, b, n)
	}
	return nil, fmt.Errorf("%s*: %w", b.Key(id.prefix()), rsm.ErrNoObject)
}

// ReadPoint reads a point that a listing has shown. Its errors are those of [rsm.Bucket.Open].
func ReadPoint(ctx context.Context, b rsm.Backup, n PointName) (*Point, error) {
	data, _, err := b.ReadWhole(ctx, rsm.Object{Key: n.String(), Size: n.size})
	if err != nil {
		return nil, err
	}
	p := &Point{Name: n}
	if err := decode(b, n.String(), data, p, &p.Version); err != nil {
		return nil, err
	}
	return p, nil
}

// WritePoint stores p under its Name.
func WritePoint(ctx context.Context, b rsm.Backup, p Point) error {
	p.Version = Version
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return b.PutDocument(ctx, p.Name.String(), data)
}
