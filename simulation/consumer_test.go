package simulation

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierd/tierd/segment"
)

const fetchVersion, deleteVersion = 11, 1

// consume reads from old offsets while the faults are at work.
func (w *world) consume() {
	for producing := true; producing && w.sleep(w.ctx, 4*time.Second); {
		w.locked(func() {
			producing = w.producing
			t := pick(w.random, w.topics...)
			p := pick(w.random, t.partitions...)
			if l := p.leader; l != nil && l.localStart() > 0 && !t.restoring {
				_, _ = p.readOld(w.random.Int64N(l.localStart())) // An error is an answer that may be given.
			}
		})
	}
}

var errOutOfRange = errors.New("out of range")

// readOld makes one fetch of an offset that is not on the leader's disk, checks the answer, and returns
// where the next would begin. It is called with the world's lock held, and releases it meanwhile.
func (p *partition) readOld(offset int64) (next int64, err error) {
	l, epoch := p.leader, p.epoch
	var data []byte
	switch {
	case p.topic.cluster.offload:
		data, err = l.fetchThroughGateway(offset)
	case offset < l.start || !l.broker.hasPlugin():
		return offset, errOutOfRange
	default:
		data, err = l.fetchThroughPlugin(offset)
	}
	if p.leader != l || p.epoch != epoch {
		return offset, kerr.NotLeaderForPartition
	}
	if errors.Is(err, errOutOfRange) {
		p.denied(p.last.ancestor(offset), "was answered with OFFSET_OUT_OF_RANGE")
	}
	if err != nil {
		return offset, err
	}
	return p.served(offset, data, p.last), nil
}

// hadNoWitness reports whether a daemon may have seen nothing that showed that p had been tiered. An
// offload broker does not know it, so that takes the loss of the metadata, and a store that lacks all of p.
// A leader with no plugin does not know it either. In either mode, a lost tail goes unseen if the store has only pretended to take its end.
func (p *partition) hadNoWitness() bool {
	c := p.topic.cluster
	leaderDidNotKnow := !c.offload && p.hadBareLeader && p.manifestsWereAway
	return c.lostMetadata && (c.lostAnEnd || leaderDidNotKnow || (c.offload && (c.usedWrongStore || p.noteWasAway)))
}

func (l *localLog) fetchThroughPlugin(offset int64) ([]byte, error) {
	shim := l.broker.shim
	m, found, err := shim.find(l.p.id, segment.EpochAt(l.epochs, offset), offset)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errOutOfRange
	}
	return shim.read(m)
}

func (l *localLog) fetchThroughGateway(offset int64) ([]byte, error) {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes = fetchVersion, 1<<16
	req.Topics = []kmsg.FetchRequestTopic{{Topic: l.p.id.Topic, Partitions: []kmsg.FetchRequestTopicPartition{
		{Partition: l.p.id.Index, FetchOffset: offset, PartitionMaxBytes: 1 << 16, CurrentLeaderEpoch: -1},
	}}}
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	if err := l.broker.askGateway(req, resp); err != nil {
		return nil, err
	}
	answer := resp.Topics[0].Partitions[0]
	if answer.ErrorCode == kerr.OffsetOutOfRange.Code {
		return nil, errOutOfRange
	}
	return answer.RecordBatches, kerr.ErrorForCode(answer.ErrorCode)
}

// deleteRecords is a user's, who goes through the gateway if there is one.
func (l *localLog) deleteRecords(offset int64) {
	c := l.broker.cluster
	if !c.offload {
		l.lowerBefore(offset, restorable)
		l.raiseStart(offset)
		l.flush()
		return
	}
	l.lowerBefore(offset, c.graceDebt())
	req := &kmsg.DeleteRecordsRequest{Version: deleteVersion, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: l.p.id.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: l.p.id.Index, Offset: offset}}},
	}}
	_ = l.broker.askGateway(req, req.ResponseKind()) // The user does not try again.
}

// askGateway releases the world's lock meanwhile.
func (b *broker) askGateway(req kmsg.Request, resp kmsg.Response) error {
	if !b.daemon.alive() || b.daemon.thawed != nil {
		return errDead
	}
	w, socket := b.cluster.w, b.socket
	w.mu.Unlock()
	defer w.mu.Lock()
	conn, err := socket.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second)) // It fails only if closed, and then so does the write.
	if _, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 1)); err != nil {
		return err
	}
	frame, err := readFrame(conn)
	if err != nil {
		return err
	}
	return resp.ReadFrom(frame[4:])
}

func readFrame(conn net.Conn) ([]byte, error) {
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(conn, frame)
	return frame, err
}

// answerClient is the broker behind the gateway. It sends no records. It is called without the lock.
func (b *broker) answerClient(conn net.Conn) {
	defer conn.Close()
	for frame, err := readFrame(conn); err == nil; frame, err = readFrame(conn) { // It ends when the gateway hangs up.
		r := kbin.Reader{Src: frame}
		req := kmsg.RequestForKey(r.Int16())
		req.SetVersion(r.Int16())
		correlation := r.Int32()
		r.NullableString()
		w := b.cluster.w
		must(w.t, req.ReadFrom(r.Src))
		resp := req.ResponseKind()
		w.locked(func() { b.answer(req, resp) })
		_, _ = conn.Write(kbin.AppendBytes(nil, resp.AppendTo(kbin.AppendInt32(nil, correlation)))) // The next read fails too.
	}
}

func (b *broker) answer(request kmsg.Request, response kmsg.Response) {
	code := func(err error) int16 {
		if known, ok := errors.AsType[*kerr.Error](err); ok {
			return known.Code
		}
		return 0
	}
	switch req := request.(type) {
	case *kmsg.FetchRequest:
		name, asked := req.Topics[0].Topic, req.Topics[0].Partitions[0]
		answer := kmsg.NewFetchResponseTopicPartition()
		l, err := b.cluster.leaderOf(b.id, segment.Partition{Topic: name, Index: asked.Partition})
		answer.Partition, answer.ErrorCode = asked.Partition, code(err)
		if err == nil && asked.FetchOffset < l.start {
			answer.ErrorCode = kerr.OffsetOutOfRange.Code
		} else if err == nil {
			answer.HighWatermark, answer.LastStableOffset = l.end(), l.end()
		}
		response.(*kmsg.FetchResponse).Topics = []kmsg.FetchResponseTopic{{Topic: name, Partitions: []kmsg.FetchResponseTopicPartition{answer}}}
	case *kmsg.DeleteRecordsRequest:
		name, asked := req.Topics[0].Topic, req.Topics[0].Partitions[0]
		l, err := b.cluster.leaderOf(b.id, segment.Partition{Topic: name, Index: asked.Partition})
		if err == nil {
			err = l.trim(asked.Offset)
		}
		response.(*kmsg.DeleteRecordsResponse).Topics = []kmsg.DeleteRecordsResponseTopic{
			{Topic: name, Partitions: []kmsg.DeleteRecordsResponseTopicPartition{{Partition: asked.Partition, LowWatermark: asked.Offset, ErrorCode: code(err)}}},
		}
	}
}
