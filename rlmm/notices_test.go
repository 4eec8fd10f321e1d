package rlmm_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tierd/tierd/rlmm"
)

// Virtual time always begins at the same moment, so the times of the hold and the notices are fixed.
func TestTheGoldenHoldsAndNotices(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start(1).copy(0, 0)
		var written strings.Builder
		w.store.SetHook(func(_ context.Context, call string, do func() error) error {
			if strings.HasPrefix(call, "Put ") && (strings.Contains(call, "hold") || strings.Contains(call, "call")) {
				fmt.Fprintln(&written, call)
			}
			return do()
		})
		before := len(w.log.Records())
		command := w.command()
		must(w, command.Hold(w.ctx(), orders.TopicID))
		must(w, command.Pause(w.ctx()))
		_, err := command.CallDaemons(w.ctx(), rlmm.Call{Brokers: []int32{1}, ComparesStores: true})
		must(w, err)
		for _, r := range w.log.Records()[before:] {
			value := bytes.Clone(r.Value)
			if value != nil {
				clear(value[5:13]) // This is when the record was written.
			}
			fmt.Fprintf(&written, "%+q %+q\n", r.Key, value)
		}
		got := regexp.MustCompile(`store-[A-Z2-7]{26}`).ReplaceAllString(written.String(), "store-TOKEN")

		const file = "testdata/v1-notices.txt"
		if flag.Lookup("update").Value.String() == "true" {
			must(w, os.WriteFile(file, []byte(got), 0o644))
		}
		if golden, err := os.ReadFile(file); err != nil || string(golden) != got {
			w.Errorf("the objects and records differ from %s (%v):\n%s", file, err, got)
		}
	})
}
