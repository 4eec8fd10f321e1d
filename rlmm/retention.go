package rlmm

import (
	"context"
	"time"

	"github.com/tierd/tierd/segment"
)

// doubleCountWindow is for how long after its finish a segment counts twice toward retention.bytes. Kafka adds up
// the disk and the bucket at different moments, so it may count one in both, and then expires another early.
const doubleCountWindow = 5 * time.Second

// A Retention says which segments of a partition may go. A broker asks for the
// same delete after a fault as after expiry, and only the retention tells them apart.
type Retention struct {
	// KeepsNothing explains any delete, as when the topic is gone or no longer tiered.
	KeepsNothing bool
	// Ms and Bytes are the topic's limits. A negative value means no limit.
	Ms, Bytes int64
	// Local holds the segments on the leader's disk, which count toward Bytes.
	Local []LocalSegment
}

// A LocalSegment is a segment on a broker's disk.
type LocalSegment struct{ EndOffset, Size int64 }

// A RetentionFunc looks up the retention of a partition.
type RetentionFunc func(context.Context, segment.Partition) (Retention, error)

// Explained is the [RetentionFunc] for a caller of [Manager.Delete] that has applied the topic's retention itself.
func Explained(context.Context, segment.Partition) (Retention, error) {
	return Retention{KeepsNothing: true}, nil
}

// An expiry applies a Retention to segments as Kafka does: from the oldest on, until one must stay.
type expiry struct {
	Retention
	// size is the size of the log that is left. It is only known if Bytes is a limit.
	size int64
	// youngFrom is the least start offset of a segment that is too young to expire, or -1.
	// Timestamps may be in any order, so a young segment protects the later ones too.
	youngFrom int64
}

func (p *partition) newExpiry(r Retention) *expiry {
	x := &expiry{Retention: r, youngFrom: -1}
	if r.KeepsNothing {
		return x
	}
	if r.Ms >= 0 {
		// A young segment goes on protecting the later ones after an unexplained delete.
		for e := range p.pending {
			if e.unexplained && e.finished() && !e.superseded && !x.isTooOld(e) {
				x.addYoung(e)
			}
		}
	}
	if r.Bytes >= 0 {
		x.size = p.logSize(r.Local)
	}
	return x
}

// logSize returns the most that Kafka may have counted toward retention.bytes: the stored segments, and the local ones after them.
func (p *partition) logSize(local []LocalSegment) (size int64) {
	highestStored := int64(-1)
	for _, e := range p.entries {
		if !e.stored() {
			continue
		}
		size += int64(e.size)
		if time.Since(time.UnixMilli(e.eventTime)) < doubleCountWindow {
			size += int64(e.size)
		}
		highestStored = max(highestStored, e.end)
	}
	for _, l := range local {
		if l.EndOffset > highestStored {
			size += l.Size
		}
	}
	return size
}

func (x *expiry) isTooOld(e *entry) bool {
	return x.Ms >= 0 && e.maxTimestamp <= time.Now().UnixMilli()-x.Ms
}

func (x *expiry) addYoung(e *entry) {
	if x.youngFrom < 0 || e.start < x.youngFrom {
		x.youngFrom = e.start
	}
}

// remove counts e as gone, and reports whether the retention explains that.
func (x *expiry) remove(e *entry) (explained bool) {
	if e.stored() {
		x.size -= int64(e.size)
	}
	tooOld := x.isTooOld(e)
	if !tooOld {
		x.addYoung(e)
	}
	afterYoung := x.youngFrom >= 0 && e.start > x.youngFrom
	byAge := tooOld && !afterYoung
	bySize := x.Bytes >= 0 && x.size >= x.Bytes
	return x.KeepsNothing || byAge || bySize
}

// Retained returns the finished segments of id that end within offsets, and whose deletes r would not explain.
func (c *Client) Retained(ctx context.Context, id segment.Partition, offsets segment.Range, r Retention) ([]segment.Metadata, error) {
	var retained []segment.Metadata
	_, err := c.queryServed(ctx, id, Now(), func(p *partition) {
		listed := p.listed[AllEpochs]
		if listed == nil {
			return
		}
		expiry := p.newExpiry(r)
		listed.Ascend(func(e *entry) bool {
			if e.stored() && e.end <= offsets.Last {
				// The segments before offsets are removed too, as expiry goes from the oldest on.
				explained := expiry.remove(e)
				if !explained && e.end >= offsets.First {
					retained = append(retained, p.metadata(e))
				}
			}
			return e.start <= offsets.Last
		})
	})
	if err != nil {
		return nil, notReady(id, err)
	}
	return retained, nil
}
