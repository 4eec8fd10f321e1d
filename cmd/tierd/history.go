package main

import (
	"context"

	"github.com/schollz/progressbar/v3"

	"github.com/tierd/tierd/internal/command/control"
	"github.com/tierd/tierd/internal/command/replace"
	"github.com/tierd/tierd/internal/env"
)

// This file has what the commands that change stored history share: repair, erase and rekey.

func newReplacer(ctx context.Context, e *env.Env) (*replace.Replacer, error) {
	if err := control.Connect(ctx, e); err != nil {
		return nil, err
	}
	return replace.New(ctx, e)
}

// A stepBar is a progress bar that begins anew with each step.
type stepBar struct {
	bar   *progressbar.ProgressBar
	step  string
	total int
}

func (s *stepBar) show(step string, done, total int) {
	if s.bar == nil || step != s.step || total != s.total {
		s.clear()
		*s = stepBar{bar: newBar(step, int64(total)), step: step, total: total}
	}
	_ = s.bar.Set(done)
}

func (s *stepBar) clear() {
	if s.bar != nil {
		_ = s.bar.Clear()
	}
}

// endOfRun returns the error of a run as its command does. One that has changed nothing could not run.
func endOfRun(err error, hasBegun bool) error {
	if hasBegun {
		return failed(err)
	}
	return err
}
