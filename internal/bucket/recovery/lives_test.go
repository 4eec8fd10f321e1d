package recovery

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/segment"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var lost, second, third, own = segment.UUID{1}, segment.UUID{2}, segment.UUID{3}, segment.UUID{4}

// A history writes the backups of some lives into one bucket. Each of its events lies a minute after the one before.
type history struct {
	*testing.T
	store  *fake.Store
	bucket *rsm.Bucket
	now    time.Time
	newest map[segment.UUID]journal.PointName
}

func newHistory(t *testing.T) *history {
	h := &history{T: t, store: fake.NewStore(), now: time.Unix(1e9, 0), newest: map[segment.UUID]journal.PointName{}}
	var err error
	h.bucket, err = rsm.New(h.store, rsm.Options{})
	must(t, err)
	return h
}

func (h *history) tick() time.Time {
	h.now = h.now.Add(time.Minute)
	return h.now
}

func (h *history) write(life segment.UUID, isComplete bool, topics ...journal.Topic) {
	name := h.newest[life]
	name.PointID = name.Next(h.tick())
	if isComplete {
		name.Complete = name.PointID
	}
	h.newest[life] = name
	must(h.T, journal.WritePoint(h.Context(), h.bucket.Backup(life), journal.Point{Name: name, Topics: topics}))
}

func (h *history) point(life segment.UUID) { h.write(life, true, journal.Topic{Name: "orders"}) }
func (h *history) incompletePoint(life segment.UUID) {
	h.write(life, false, journal.Topic{Name: "orders"})
}
func (h *history) pointWithNoTopic(life segment.UUID) { h.write(life, true) }

func (h *history) damageNewest(life segment.UUID) {
	h.store.Set(h.bucket.Backup(life).Key(h.newest[life].String()), []byte("this is no restore point"))
}

func (h *history) restore(source, into segment.UUID) {
	r := journal.FinishedRestore{Life: source, NewestSerial: h.newest[source].Serial, TimeMs: h.tick().UnixMilli()}
	must(h.T, r.Record(h.Context(), h.bucket.Backup(into)))
}

func (h *history) choose() (Life, error) {
	lives, err := Lives(h.Context(), h.bucket)
	if err != nil {
		return Life{}, err
	}
	return ChooseLife(h.Context(), h.bucket, lives, own)
}

// In each case the bucket already has a complete point of the life that is lost.
func TestTheChoiceOfALife(t *testing.T) {
	for name, c := range map[string]struct {
		then func(h *history)
		// If want has several, the user must choose among them.
		want []segment.UUID
	}{
		"the only one":                    {func(*history) {}, []segment.UUID{lost}},
		"not the restoring cluster's own": {func(h *history) { h.point(own) }, []segment.UUID{lost}},
		"not one that never had a topic":  {func(h *history) { h.pointWithNoTopic(second) }, []segment.UUID{lost}},
		"not one with no point":           {func(h *history) { h.restore(lost, second) }, []segment.UUID{lost}},
		"two clusters":                    {func(h *history) { h.point(second) }, []segment.UUID{lost, second}},
		"not one that is restored": {func(h *history) {
			h.restore(lost, second)
			h.point(second)
		}, []segment.UUID{second}},
		"the last of a chain of restores": {func(h *history) {
			h.restore(lost, second)
			h.point(second)
			h.restore(second, third)
			h.point(third)
		}, []segment.UUID{third}},
		"one that is restored into the restoring cluster": {func(h *history) {
			h.restore(lost, own)
			h.point(own)
		}, []segment.UUID{lost}},
		"one whose successor was lost before it had a point with a topic": {func(h *history) {
			h.pointWithNoTopic(second)
			h.restore(lost, second)
		}, []segment.UUID{lost}},
		"a successor with no complete point since the restore": {func(h *history) {
			h.point(second)
			h.restore(lost, second)
			h.incompletePoint(second)
		}, []segment.UUID{lost, second}},
		"a drill, after which the source has gone on": {func(h *history) {
			h.restore(lost, second)
			h.point(second)
			h.point(lost)
		}, []segment.UUID{lost, second}},
		"one that cannot be read is not passed over": {func(h *history) {
			h.point(second)
			h.damageNewest(second)
		}, []segment.UUID{lost, second}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory(t)
			h.point(lost)
			c.then(h)
			got, err := h.choose()
			if len(c.want) == 1 {
				if err != nil || got.ID != c.want[0] {
					t.Errorf("the choice is %s, %v; want %s", got.ID, err, c.want[0])
				}
				return
			}
			if err == nil || errors.Is(err, ErrNoBackup) || !strings.Contains(err.Error(), "--life") {
				t.Fatalf("the choice is %s, %v; want to be asked for --life", got.ID, err)
			}
			for _, life := range []segment.UUID{lost, second, third, own} {
				if strings.Contains(err.Error(), life.String()) != slices.Contains(c.want, life) {
					t.Errorf("want a list of %v: %v", c.want, err)
				}
			}
		})
	}
}

func TestWithNoLifeToChooseThosePassedOverAreListed(t *testing.T) {
	h := newHistory(t)
	if _, err := h.choose(); !errors.Is(err, ErrNoBackup) {
		t.Errorf("an empty bucket gives %v", err)
	}
	h.point(own)
	if _, err := h.choose(); !errors.Is(err, ErrNoBackup) || !strings.Contains(err.Error(), own.String()) {
		t.Errorf("a bucket with only the cluster's own life gives %v", err)
	}
	lives, err := Lives(t.Context(), h.bucket)
	must(t, err)
	if life, err := FindLife(lives, own.String()); err != nil || life.ID != own {
		t.Errorf("--life with that life gives %s, %v", life.ID, err)
	}
	if _, err := FindLife(lives, lost.String()); !errors.Is(err, ErrNoBackup) {
		t.Errorf("--life with another gives %v", err)
	}
}

func TestALifeHasItsNewestPointThatCanBeRead(t *testing.T) {
	h := newHistory(t)
	h.point(lost)
	sound := h.newest[lost]
	h.point(lost)
	h.damageNewest(lost)
	life, err := h.choose()
	if err != nil || life.Point == nil || life.Point.Name.PointID != sound.PointID || life.Newest.PointID != h.newest[lost].PointID {
		t.Errorf("the life is %+v, %v", life, err)
	}
}

// Had the life been left out, the other would have been chosen with no question.
func TestARequestThatFailsHidesNoLife(t *testing.T) {
	h := newHistory(t)
	h.point(lost)
	h.point(second)
	injected := errors.New("injected")
	backup := h.bucket.Backup(second)
	for _, failing := range []string{"List " + backup.Key("points/"), "Get " + backup.Key("points/"), "List " + backup.Key("restores/")} {
		h.store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.HasPrefix(call, failing) {
				return injected
			}
			return do()
		})
		if life, err := h.choose(); !errors.Is(err, injected) {
			t.Errorf("when %q fails, the choice is %s, %v", failing, life.ID, err)
		}
	}
}
