package rlmm

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/retry"
)

// A call is a notice that every daemon answers. The answer shows that the daemon runs, that its version knows
// replacements, holds and pauses, and that it has seen every notice before the call, with no sweep under way from before.
const (
	callNotice = "call."
	// answerTimeout is how long a command waits for the answers, and answerPause how often it looks for them.
	answerTimeout = 30 * time.Second
	answerPause   = 250 * time.Millisecond
	// catchUpTimeout is how long a daemon tries to read all shards before it answers.
	catchUpTimeout = 5 * time.Second
	// callMaxAge is when a call is taken to be that of a command which was killed.
	callMaxAge = 10 * time.Minute
	// storeCallPrefix begins the token of a call that has an object in the caller's store.
	storeCallPrefix = "store-"
)

// An Answer is what a daemon says to a call. It is stored as JSON.
type Answer struct {
	// KeyPairs has a digest of each pair in its key ring, by id.
	KeyPairs map[string]string `json:"keyPairs"`
	// SharesStore says that its store has the object of the call, if that has one.
	SharesStore bool `json:"sharesStore"`
}

// A Call asks the daemons of some brokers to answer.
type Call struct {
	Brokers []int32
	// ComparesStores makes each daemon say whether its store is the caller's.
	ComparesStores bool
}

func (c *Client) callObject(token string) string { return lifeFolder(c.Life()) + callNotice + token }

// CallDaemons returns the answers by broker. It gives up on those that have not come after half a minute.
func (c *Client) CallDaemons(ctx context.Context, call Call) (map[int32]Answer, error) {
	token := rand.Text()
	if call.ComparesStores {
		token = storeCallPrefix + token
		if err := c.opts.Bucket.PutLifeObject(ctx, c.callObject(token)); err != nil {
			return nil, err
		}
	}
	if err := c.giveNotice(ctx, callNotice+token, time.Now()); err != nil {
		return nil, err
	}
	defer func() { _ = c.endCall(ctx, token) }() // Otherwise a daemon ends it later.
	answers := map[int32]Answer{}
	isSilent := func(broker int32) bool { return answers[broker].KeyPairs == nil }
	for deadline := time.Now().Add(answerTimeout); slices.ContainsFunc(call.Brokers, isSilent) && time.Now().Before(deadline); {
		retry.Sleep(ctx, answerPause)
		if _, err := c.syncedFirstShard(ctx); err != nil {
			return nil, err
		}
		for broker, reply := range c.notices(callNotice)[token].Replies {
			var answer Answer
			if err := json.Unmarshal(reply, &answer); err == nil {
				answers[broker] = answer
			}
		}
	}
	return answers, nil
}

func (c *Client) endCall(ctx context.Context, token string) error {
	if comparesStores(token) {
		if err := c.opts.Bucket.DeleteLifeObjects(ctx, c.callObject(token)); err != nil {
			return err
		}
	}
	return c.liftNotice(ctx, callNotice+token)
}

// answerCalls also ends the calls that no command waits for, and drops the answers that came after their call had ended.
func (m *Manager) answerCalls(ctx context.Context, sweeper *sweeper) (err error) {
	for token, call := range m.notices(callNotice) {
		isOver := time.Since(givenAt(call)) > callMaxAge
		switch {
		case isOver && m.LeadsFirstShard():
			err = errors.Join(err, m.endCall(ctx, token))
		case call.Command != nil && call.Replies[m.opts.BrokerID] == nil:
			err = errors.Join(err, m.answerCall(ctx, token, sweeper))
		}
	}
	return err
}

func (m *Manager) answerCall(ctx context.Context, token string, sweeper *sweeper) error {
	if err := sweeper.awaitBatch(ctx); err != nil {
		return err
	}
	// A shard that is offline must not keep a hold or a pause waiting.
	catchUp, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	_ = m.syncAll(catchUp, m.usableShards())
	answer := Answer{KeyPairs: m.opts.Bucket.KeyPairs()}
	if comparesStores(token) {
		listed, err := m.opts.Bucket.LifeObjects(ctx, m.callObject(token))
		if err != nil {
			return err
		}
		answer.SharesStore = len(listed) > 0
	}
	reply, _ := json.Marshal(answer) // None of its fields can fail.
	return m.Reply(ctx, noticePrefix+callNotice+token, reply)
}

func comparesStores(token string) bool { return strings.HasPrefix(token, storeCallPrefix) }
