package survey

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/internal/admin"
	"github.com/tierd/tierd/rlmm"
)

func TestStates(t *testing.T) {
	now := time.Now()
	set := func(f *facts, key string) {
		f.settings.Configs = append(f.settings.Configs, kadm.Config{Key: key, Value: new("true")})
	}
	for name, c := range map[string]struct {
		change func(*facts)
		state  State
		why    string
		growth float64
	}{
		"no copy for long":  {func(*facts) {}, Stuck, "check that the daemon runs", 2},
		"all copied":        {func(f *facts) { f.summary.Offsets.Last = 299 }, OK, "", 0},
		"just closed":       {func(f *facts) { f.local[1].closed = now.Add(-time.Minute) }, OK, "", 0},
		"draining":          {func(f *facts) { f.summary.LastCopy = now }, Behind, "backlog", 2},
		"store down":        {func(f *facts) { f.store, f.summary.LastCopy = errors.New("silent"), now }, Stuck, "silent", 2},
		"idle, store down":  {func(f *facts) { f.store, f.summary.Offsets.Last = errors.New("silent"), 299 }, OK, "", 0},
		"copying paused":    {func(f *facts) { set(f, "remote.log.copy.disable") }, Paused, "copy.disable", 2},
		"open transaction":  {func(f *facts) { f.stable = 150 }, Stuck, "began at offset 150", 2},
		"deleted by a user": {func(f *facts) { f.start = 300 }, OK, "", 0},
		"awaits the import": {func(f *facts) { f.summary.Served, f.summary.Followed = false, true }, Paused, "import", 2},
		"refused":           {func(f *facts) { f.summary.Refusal, f.start = errors.New("other mode"), 300 }, Stuck, "other mode", 0},
	} {
		f := &facts{
			now: now, interval: 30 * time.Second, stable: 350, end: 350,
			topic:   admin.Topic{Partitions: make([]kmsg.MetadataResponseTopicPartition, 1)},
			summary: rlmm.Summary{Served: true, Segments: 1, Offsets: rlmm.Range{Last: 99}, LastCopy: now.Add(-time.Hour)},
			local:   []localSegment{{0, 1000, now.Add(-time.Hour)}, {100, 1000, now.Add(-10 * time.Minute)}, {200, 1000, now}, {300, 200, now}},
		}
		set(f, "remote.storage.enable")
		c.change(f)
		if p, growth := f.assess(); p.State != c.state || !strings.Contains(p.Why, c.why) || growth != c.growth || p.LocalBytes != 3200 || p.OpenBytes != 200 {
			t.Errorf("%s: %+v, and %v bytes a second", name, p, growth)
		}
	}
}
