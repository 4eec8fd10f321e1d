package gateway

import (
	"cmp"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// In a fetch session (KIP-227) a request names only the partitions that have changed. The broker answers for all that have
// records or an error, but does not say at which offset. So the gateway keeps a copy of the broker's session.
//
// The copy belongs to the connection. Whenever it might differ from the broker's, it is dropped, and the client's
// next incremental request is made to fail. The client then names all its partitions again.

const (
	// sessionless is the epoch of a request that opens no session, and openingEpoch that of one which asks for a new one.
	sessionless  = -1
	openingEpoch = 0
	// sessionPartitionMemory is about what one partition of a session takes, without its topic's name.
	sessionPartitionMemory = 200
)

// A fetchSession is the copy of the session of one connection. It has no partitions if there is none.
type fetchSession struct {
	budget *budget
	// id is 0 until the broker has answered the opening request.
	id        int32
	nextEpoch int32

	partitions map[partitionKey]*sessionPartition
	// lastPlace is the greatest place that a partition has been given.
	lastPlace int64
	// size is the memory of the partitions, and held the most that it has been, as a map does not shrink.
	size, held int64
}

// A sessionPartition is what the client has last asked of a partition.
type sessionPartition struct {
	request kmsg.FetchRequestTopicPartition
	// place orders the partitions' claims on a reply. The broker's order will not do: it moves a partition
	// to the back when that gets records, and it does not see those from the bucket.
	place int64
}

// withoutSession makes req open no session. If it continues one, the broker refuses it with FETCH_SESSION_ID_NOT_FOUND.
func withoutSession(req *kmsg.FetchRequest) {
	if req.SessionEpoch == openingEpoch || req.SessionEpoch == sessionless {
		req.SessionEpoch = sessionless // The id stays, so that the broker closes that session.
	} else {
		req.SessionID = 0
	}
}

// follow does to the copy what req is about to do to the broker's session. If it cannot, it takes req out of the session.
func (s *fetchSession) follow(req *kmsg.FetchRequest) {
	opens := req.SessionEpoch == openingEpoch
	continues := s.id != 0 && req.SessionID == s.id && req.SessionEpoch == s.nextEpoch
	if !continues {
		s.drop()
	}
	if (opens || continues) && s.update(req) {
		s.nextEpoch = req.SessionEpoch%math.MaxInt32 + 1
		return
	}
	s.drop()
	withoutSession(req)
}

// update reports false if there is no memory for the partitions of req.
func (s *fetchSession) update(req *kmsg.FetchRequest) bool {
	if s.partitions == nil {
		s.partitions = map[partitionKey]*sessionPartition{}
	}
	for key, request := range partitionsIn(req) {
		p := s.partitions[key]
		if p == nil {
			p = &sessionPartition{}
			s.partitions[key] = p
			s.moveToBack(key)
			s.size += sessionMemoryOf(key)
		}
		p.request = request
		p.request.UnknownTags = kmsg.Tags{} // They would keep the request's frame in memory.
	}
	if growth := s.size - s.held; growth > 0 {
		s.held += s.budget.takeFree(growth, growth)
	}
	if s.held < s.size {
		return false
	}
	if req.SessionEpoch != openingEpoch { // The broker, too, ignores that list in a full request.
		s.forget(req.ForgottenTopics)
	}
	return true
}

func (s *fetchSession) forget(topics []kmsg.FetchRequestForgottenTopic) {
	for _, t := range topics {
		for _, index := range t.Partitions {
			key := partitionKey{TopicID: t.TopicID, Topic: t.Topic, Index: index}
			if s.partitions[key] != nil {
				delete(s.partitions, key)
				s.size -= sessionMemoryOf(key)
			}
		}
	}
}

func sessionMemoryOf(key partitionKey) int64 { return sessionPartitionMemory + int64(len(key.Topic)) }

// confirm takes note of the broker's reply, which names no session if it has opened none, or has closed it.
func (s *fetchSession) confirm(errorCode int16, id int32) {
	if errorCode != 0 || id == 0 || s.partitions == nil {
		s.drop()
		return
	}
	s.id = id
}

func (s *fetchSession) drop() {
	s.budget.giveBack(s.held)
	*s = fetchSession{budget: s.budget}
}

func (s *fetchSession) moveToBack(key partitionKey) {
	s.lastPlace++
	s.partitions[key].place = s.lastPlace
}

// sort puts first the partitions that have waited longest for their turn.
func (s *fetchSession) sort(all []*partitionFetch) {
	slices.SortFunc(all, func(a, b *partitionFetch) int {
		return cmp.Compare(s.partitions[a.key].place, s.partitions[b.key].place)
	})
}

// rotate moves the partitions that have had their turn to the back.
func (s *fetchSession) rotate(all []*partitionFetch) {
	for _, f := range all {
		if f.hasRecords() || f.answer.ErrorCode != 0 {
			s.moveToBack(f.key)
		}
	}
}
