package restore

import (
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/internal/fake"
	"github.com/tierd/tierd/internal/seed"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

func TestWhenAnAttemptMayGoOn(t *testing.T) {
	const (
		goesOn    = ""
		ended     = "finished or cancelled by another run"
		takenOver = "taken over"
	)
	source, topic, other, none := segment.UUID{1}, segment.UUID{2}, segment.UUID{3}, segment.UUID{}
	command := func(serial string, step seed.Step, source, target segment.UUID) *seed.Command {
		return &seed.Command{Version: seed.TieredVersion, Serial: serial, Step: step, Source: source, Target: target}
	}
	notPlaced := command("", "", source, none)
	copying := command("a", seed.Remove, source, topic)
	for name, c := range map[string]struct {
		ours, current *seed.Command
		want          string // a part of the error
	}{
		"the name is free":                     {notPlaced, nil, goesOn},
		"another run has locked it first":      {notPlaced, command("b", seed.Create, source, none), takenOver},
		"nothing has changed":                  {copying, copying, goesOn},
		"the lock is gone":                     {copying, nil, ended},
		"another attempt copies to that topic": {copying, command("b", seed.Remove, source, topic), goesOn},
		"another attempt has no topic yet":     {copying, command("b", seed.Create, source, none), goesOn},
		"another attempt has another topic":    {copying, command("b", seed.Remove, source, other), takenOver},
		"another source is being restored":     {copying, command("b", seed.Create, other, none), takenOver},
		"it is being cancelled":                {copying, command("b", seed.Cancel, source, topic), takenOver},
		"two runs cancel it":                   {command("a", seed.Cancel, source, topic), command("b", seed.Cancel, source, topic), goesOn},
		"it seeds again for a deleted topic":   {command("a", "", source, none), copying, goesOn},
		"another has named a topic meanwhile":  {command("b", seed.Create, source, none), copying, takenOver},
		"another version has the lock":         {copying, &seed.Command{Version: seed.OrdinaryVersion + 1}, "another version"},
	} {
		t.Run(name, func(t *testing.T) {
			e := &env.Env{Config: config.Server{Offload: true}, Metadata: rlmm.NewClient(fake.NewLog(1), rlmm.Options{Offload: true})}
			must(t, e.Load(t.Context()))
			if c.current != nil {
				must(t, e.Metadata.SetRestoreLock(t.Context(), "new", c.current.Encode()))
			}
			lock := &restoreLock{env: e, topic: "new", command: *c.ours}
			err := lock.check(t.Context())
			if c.want == goesOn {
				must(t, err)
			} else if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
