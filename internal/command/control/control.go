// Package control is the work of `tierd hold` and `tierd pause`, which tell all daemons something and wait for their answers.
package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierd/tierd/internal/env"
	"github.com/tierd/tierd/rlmm"
	"github.com/tierd/tierd/segment"
)

// ErrSilentDaemon means that the daemon of a live broker has not answered a call.
var ErrSilentDaemon = errors.New("check that it runs, and that it is of this version or a later one")

// Connect is [env.Env.Connect] for a command that needs tierd's metadata manager.
func Connect(ctx context.Context, e *env.Env) error {
	if e.Config.KafkasManager() {
		return errors.New("this needs tierd's metadata manager: with Kafka's own, the broker alone decides which segments " +
			"exist, and removes their objects itself; docs/migrating.md has the switch")
	}
	return e.Connect(ctx)
}

// CallDaemons returns the answers of the live brokers' daemons. If one is missing, it returns the others with [ErrSilentDaemon].
func CallDaemons(ctx context.Context, e *env.Env, comparesStores bool) (map[int32]rlmm.Answer, error) {
	call := rlmm.Call{ComparesStores: comparesStores}
	for _, broker := range e.Cluster.Brokers {
		call.Brokers = append(call.Brokers, broker.NodeID)
	}
	answers, err := e.Metadata.CallDaemons(ctx, call)
	if err != nil {
		return nil, err
	}
	for _, broker := range call.Brokers {
		if _, hasAnswered := answers[broker]; !hasAnswered {
			return answers, fmt.Errorf("the daemon of broker %d has not answered; %w", broker, ErrSilentDaemon)
		}
	}
	return answers, nil
}

// Hold places a hold, and returns once every daemon keeps to it.
func Hold(ctx context.Context, e *env.Env, topic segment.UUID) error {
	if err := e.Metadata.Hold(ctx, topic); err != nil {
		return err
	}
	if _, err := CallDaemons(ctx, e, false); err != nil {
		return fmt.Errorf("the hold is placed, but a daemon may not keep to it: %w", err)
	}
	return nil
}

// Pause returns once every daemon has stopped its uploads and its deletes.
func Pause(ctx context.Context, e *env.Env) error {
	if err := e.Metadata.Pause(ctx); err != nil {
		return err
	}
	if _, err := CallDaemons(ctx, e, false); err != nil {
		return fmt.Errorf("the cluster is paused, but a daemon may not keep to that: %w", err)
	}
	return nil
}

// A Resumption is the end of a pause.
type Resumption struct {
	// HasMoved says that the store was a copy of the cluster's, and has taken its place.
	HasMoved bool
	// Silence is nil unless a daemon has not answered. That does not keep the others from working.
	Silence error
}

// Resume ends a pause, unless some daemon uses another store than these settings name, or that is an incomplete copy.
func Resume(ctx context.Context, e *env.Env) (r Resumption, _ error) {
	if err := e.Metadata.CheckStore(ctx); err != nil {
		return r, err
	}
	answers, err := CallDaemons(ctx, e, true)
	if errors.Is(err, ErrSilentDaemon) && len(answers) > 0 {
		r.Silence = err
	} else if err != nil {
		return r, err
	}
	for _, broker := range e.Cluster.Brokers {
		if answer, hasAnswered := answers[broker.NodeID]; hasAnswered && !answer.SharesStore {
			return r, fmt.Errorf("the daemon of broker %d uses another store than these settings name, so the cluster stays paused; "+
				"give every broker the same bucket and key.prefix, restart them, and run this with their settings", broker.NodeID)
		}
	}
	r.HasMoved, err = e.Metadata.Resume(ctx)
	return r, err
}
