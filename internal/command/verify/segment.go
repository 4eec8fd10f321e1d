package verify

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierd/tierd/internal/bucket/catalog"
	"github.com/tierd/tierd/internal/bucket/fetch"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

const (
	// parallelScans is how many large segments a deep check reads side by side, over all partitions.
	parallelScans = 8
	// A scan takes its segment's size from scanBudget, within these limits. So more small
	// segments are read at once, whose time goes into round trips and not into bytes.
	minScanCost = scanBudget / parallelChecks
	maxScanCost = scanBudget / parallelScans
	scanBudget  = 64 << 20
)

// A checkedSegment is the result of a check. With neither a manifest nor a problem, the segment is no finished copy.
type checkedSegment struct {
	rsm.Listed
	manifest *manifestFacts
	problem  *Problem
}

// manifestFacts are what a history needs of a manifest. The rest of that grows with the segment, and is not kept.
type manifestFacts struct {
	segment.Metadata
	EpochStarts []segment.EpochStart
	Lost        []segment.Range
}

// problemKind returns the Kind of the problem that err shows, or "" if err is nil or a failure of the store.
func problemKind(err error) string {
	switch {
	case errors.Is(err, rsm.ErrNoObject):
		return kindMissing
	case errors.Is(err, segment.ErrCorrupt):
		return kindCorrupt
	case fetch.LacksKeyOrVersion(err):
		return kindUnreadable
	}
	return ""
}

// checkSegment returns any damage as the result's problem. It fails only if the store does.
func (v *Verifier) checkSegment(ctx context.Context, listed rsm.Listed, finished finishedSegments) (checkedSegment, error) {
	result := checkedSegment{Listed: listed}
	if !listed.Stands() && !finished.has(listed) {
		return result, nil
	}
	problem := Problem{First: listed.StartOffset, Last: -1}
	if recorded, ok := finished[listed.ID.UUID]; ok {
		problem.Last = recorded.EndOffset
	}
	if listed.Archived {
		// Its manifest may be archived too, and the store's refusal of that would end the whole check.
		problem.Kind = kindUnreadable
		problem.Detail = fmt.Sprintf("%s: %v", v.Bucket.Name(idOf(listed)), rsm.ErrArchived)
		result.problem = &problem
		return result, nil
	}
	manifest, damage := v.Bucket.ReadManifest(ctx, listed.ID, listed.StartOffset)
	if damage == nil {
		result.manifest = &manifestFacts{manifest.Metadata, manifest.EpochStarts, manifest.Lost}
		problem.Last = manifest.EndOffset
		damage = v.checkAgainstManifest(ctx, manifest, listed, finished)
	}
	problem.Kind = problemKind(damage)
	if problem.Kind == "" {
		return result, damage
	}

	// The segment may have been written or deleted while it was listed, so the damage counts only if a second listing agrees.
	again, found, err := v.Bucket.Relist(ctx, idOf(listed))
	switch {
	case err != nil:
		return result, err
	case !found || (again.Outranked && !listed.Outranked):
		return checkedSegment{Listed: listed}, nil
	case again.Bytes() != listed.Bytes():
		return v.checkSegment(ctx, again, finished)
	}
	problem.Detail = damage.Error()
	result.problem = &problem
	return result, nil
}

// checkAgainstManifest compares the listing, the metadata, and in a deep check the stored bytes, with a manifest.
func (v *Verifier) checkAgainstManifest(ctx context.Context, m rsm.Manifest, listed rsm.Listed, finished finishedSegments) error {
	if err := catalog.CheckSizes(v.Bucket, m, listed); err != nil {
		return err
	}
	recorded, isRecorded := finished[listed.ID.UUID]
	if isRecorded && (recorded.EndOffset != m.EndOffset || recorded.Size != m.Size) {
		return fmt.Errorf("%s.rsm-manifest: %w: the metadata has another size or end offset", v.Bucket.Name(m.Metadata), segment.ErrCorrupt)
	}
	if v.Deep {
		return v.scan(ctx, m.Metadata)
	}
	if err := v.Bucket.CheckKeyOf(m); err != nil {
		return fmt.Errorf("%s.rsm-manifest: %w", v.Bucket.Name(m.Metadata), err)
	}
	return nil
}

func idOf(listed rsm.Listed) segment.Metadata {
	return segment.Metadata{ID: listed.ID, StartOffset: listed.StartOffset}
}

// scan reads every byte of a segment's indexes and log, and decodes and checks every batch.
func (v *Verifier) scan(ctx context.Context, m segment.Metadata) error {
	cost := min(max(m.Size, minScanCost), maxScanCost)
	if err := v.scans.Acquire(ctx, cost); err != nil {
		return err
	}
	defer v.scans.Release(cost)
	s, err := v.Bucket.Open(ctx, m)
	if err != nil {
		return err
	}
	scanner := logScanner{segment: s, checker: segment.NewChecker(m, 0)}
	blocks := int((s.StoredSize + rsm.BlockSize - 1) / rsm.BlockSize)
	var damage error
	err = s.ReadLog(ctx, 0, blocks, func(block []byte) error {
		v.Read(len(block))
		damage = scanner.addBlock(block)
		if damage != nil {
			// ReadLog would take the damage itself for a bad download, and resume. This error stops it.
			return errors.ErrUnsupported
		}
		return nil
	})
	if damage != nil {
		return damage
	}
	if err != nil {
		return err
	}
	if err := scanner.checker.Close(); err != nil {
		return fmt.Errorf("read %s: %w", s.LogKey(), err)
	}
	return nil
}

// A logScanner takes the stored blocks of a log in order, decodes them if need be, and checks the batches in them.
type logScanner struct {
	segment *rsm.Segment
	checker *segment.Checker
	// position is how many bytes of the decoded log have passed.
	position int64
	// pending has the stored bytes that do not make a whole unit yet.
	pending []byte
	// decoded is a buffer, which is used again for each unit.
	decoded []byte
}

func (l *logScanner) addBlock(block []byte) (err error) {
	if !l.segment.Transformed() {
		return l.checkBatches(block)
	}
	l.pending = append(l.pending, block...)
	for l.position < l.segment.Size {
		unit := l.segment.Unit(l.position)
		size := unit.StoredEnd - unit.StoredStart
		if int64(len(l.pending)) < size {
			break
		}
		l.decoded, err = l.segment.Decode(l.decoded[:0], unit, l.pending[:size])
		if err != nil {
			return err
		}
		if err := l.checkBatches(l.decoded); err != nil {
			return err
		}
		left := copy(l.pending, l.pending[size:])
		l.pending = l.pending[:left]
	}
	return nil
}

// checkBatches ignores the bytes after the segment's End, where a restore has cut the log.
func (l *logScanner) checkBatches(data []byte) error {
	untilEnd := max(0, l.segment.End-l.position)
	l.position += int64(len(data))
	if _, err := l.checker.Write(data[:min(int64(len(data)), untilEnd)]); err != nil {
		return fmt.Errorf("read %s: %w", l.segment.LogKey(), err)
	}
	return nil
}
