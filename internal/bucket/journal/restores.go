package journal

import (
	"context"
	"fmt"
	"strings"

	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

// A restore of a whole cluster notes how far it is in empty objects, in the folder of the life that it restores into.
//
//	restores/topic.<source life>.<point's serial>.<point's time>.<source topic id>.<new topic id>
//	restores/access.<source life>
//	restores/finished.<source life>.<serial of the source's newest point>.<time of the finish>
const restoresFolder = "restores/"

// A RestoredTopic says that a topic is restored, with its groups' positions.
type RestoredTopic struct {
	Life           segment.UUID
	Point          PointID
	Source, Target segment.UUID
}

// A FinishedRestore says that all topics of a life are restored, with the ACLs and the quotas.
type FinishedRestore struct {
	Life segment.UUID
	// NewestSerial is that of the source's newest point at the time.
	NewestSerial int64
	TimeMs       int64
}

// Restores are those into one life.
type Restores struct {
	Topics   []RestoredTopic
	Finished []FinishedRestore
	// Access has the lives whose ACLs and quotas are restored.
	Access []segment.UUID
}

// RecordAccess notes that the ACLs and the quotas of a life are restored, so that a later run brings back none that was removed since.
func RecordAccess(ctx context.Context, b rsm.Backup, source segment.UUID) error {
	return b.PutEmpty(ctx, fmt.Sprintf("%saccess.%s", restoresFolder, source))
}

// Record writes r to the backup of the life that it has restored into.
func (r RestoredTopic) Record(ctx context.Context, b rsm.Backup) error {
	return b.PutEmpty(ctx, fmt.Sprintf("%stopic.%s.%d.%d.%s.%s", restoresFolder, r.Life, r.Point.Serial, r.Point.TimeMs, r.Source, r.Target))
}

// Record writes r to the backup of the life that it has restored into.
func (r FinishedRestore) Record(ctx context.Context, b rsm.Backup) error {
	return b.PutEmpty(ctx, fmt.Sprintf("%sfinished.%s.%d.%d", restoresFolder, r.Life, r.NewestSerial, r.TimeMs))
}

// An idField is an id in a name.
type idField segment.UUID

// Scan implements [fmt.Scanner].
func (id *idField) Scan(state fmt.ScanState, _ rune) error {
	text, err := state.Token(true, nil)
	if err != nil {
		return err
	}
	return (*segment.UUID)(id).UnmarshalText(text)
}

// ReadRestores skips names of unknown forms.
func ReadRestores(ctx context.Context, b rsm.Backup) (all Restores, _ error) {
	for o, err := range b.List(ctx, restoresFolder, "") {
		if err != nil {
			return all, err
		}
		kind, fields, _ := strings.Cut(strings.TrimPrefix(o.Key, restoresFolder), ".")
		switch kind {
		case "topic":
			var r RestoredTopic
			if scanName(fields, (*idField)(&r.Life), &r.Point.Serial, &r.Point.TimeMs, (*idField)(&r.Source), (*idField)(&r.Target)) == nil {
				all.Topics = append(all.Topics, r)
			}
		case "access":
			var life segment.UUID
			if scanName(fields, (*idField)(&life)) == nil {
				all.Access = append(all.Access, life)
			}
		case "finished":
			var r FinishedRestore
			if scanName(fields, (*idField)(&r.Life), &r.NewestSerial, &r.TimeMs) == nil {
				all.Finished = append(all.Finished, r)
			}
		}
	}
	return all, nil
}
