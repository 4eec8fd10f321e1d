package simulation

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tierd/tierd/internal/config"
	"github.com/tierd/tierd/segment"
)

// The calls and the statuses of the socket, as plugin/wire.go has them.
const (
	protocolVersion = 2

	opHello, opCopy, opRead, opIndex, opDeleteData = 0, 2, 3, 4, 5
	opReady, opStart, opFinish, opDelete           = 6, 7, 8, 9
	opFind, opHighestOffset, opList                = 10, 12, 13

	statusOK, statusWorking = 0, 1

	// shimPatience is how long the shim waits for a daemon that is frozen.
	shimPatience = 15 * time.Second
)

// A shim speaks to the plugin's daemon as the Java one does, for one run of a broker.
// Its methods are called with the world's lock held, and release it for the call.
type shim struct {
	broker *broker
	ctx    context.Context
	hellos [2][]byte // of the storage manager, and of the metadata manager

	daemon *process // to which idle leads
	idle   []net.Conn
}

func newShim(b *broker) *shim {
	s := &shim{broker: b, ctx: b.ctx}
	storage := map[string]string{"broker.id": fmt.Sprint(b.id)}
	for key, value := range b.properties(b.mistake) {
		if key, ok := strings.CutPrefix(key, config.StoragePrefix); ok {
			storage[key] = value
		}
	}
	metadata := map[string]string{"broker.id": fmt.Sprint(b.id), "cluster.id": b.cluster.id, "remote.log.metadata.common.client.bootstrap.servers": "127.0.0.1:9092"}
	for i, settings := range []map[string]string{storage, metadata} {
		hello := kbin.AppendBool(kbin.AppendBool(appendText(kbin.AppendInt32([]byte{opHello}, protocolVersion), "token"), i == 0), true)
		hello = kbin.AppendArrayLen(hello, len(settings))
		for key, value := range settings {
			hello = appendText(appendText(hello, key), value)
		}
		s.hellos[i] = hello
	}
	return s
}

func appendText(b []byte, text string) []byte { return kbin.AppendBytes(b, []byte(text)) }

func exchange(conn net.Conn, request []byte) ([]byte, error) {
	_ = conn.SetDeadline(time.Now().Add(shimPatience)) // It fails only if closed, and then so does the write.
	if _, err := conn.Write(kbin.AppendBytes(nil, request)); err != nil {
		return nil, err
	}
	for {
		var size uint32
		if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
			return nil, err
		}
		reply := make([]byte, size)
		if _, err := io.ReadFull(conn, reply); err != nil {
			return nil, err
		}
		switch reply[0] {
		case statusOK:
			return reply[1:], nil
		case statusWorking:
		default:
			return nil, daemonError(reply[1:])
		}
	}
}

type daemonError string

func (e daemonError) Error() string { return string(e) }

// connect configures both halves of a daemon that has just started. It is called without the lock.
func (s *shim) connect() {
	var socket *pipeListener
	s.broker.cluster.w.locked(func() { socket = s.broker.socket })
	for _, hello := range s.hellos {
		if conn, err := socket.dial(); err == nil && s.ctx.Err() == nil {
			_, _ = exchange(conn, hello) // The calls that follow fail too.
			_ = conn.Close()
		}
	}
}

func (s *shim) call(request []byte) (reply []byte, err error) {
	b, w := s.broker, s.broker.cluster.w
	if s.ctx.Err() != nil || !b.daemon.alive() {
		return nil, errDead
	}
	if s.daemon != b.daemon {
		s.daemon, s.idle = b.daemon, nil
	}
	daemon, socket, frozen := b.daemon, b.socket, b.daemon.thawed != nil
	var conn net.Conn
	if last := len(s.idle) - 1; last >= 0 && !frozen {
		conn, s.idle = s.idle[last], s.idle[:last]
	}
	w.mu.Unlock()
	switch {
	case frozen:
		w.sleep(s.ctx, shimPatience)
		err = errors.New("the daemon is silent")
	case conn == nil:
		if conn, err = socket.dial(); err == nil {
			_, err = exchange(conn, s.hellos[0])
		}
	}
	usable := err == nil
	if usable {
		reply, err = exchange(conn, request)
		usable = err == nil || errors.As(err, new(daemonError))
	}
	w.mu.Lock()
	if usable && s.daemon == daemon {
		s.idle = append(s.idle, conn)
	} else if conn != nil {
		_ = conn.Close()
	}
	return reply, err
}

func appendPartition(b []byte, p segment.Partition) []byte {
	return kbin.AppendInt32(appendText(kbin.AppendUuid(b, p.TopicID), p.Topic), p.Index)
}

func segmentRequest(op byte, m segment.Metadata) []byte {
	b := kbin.AppendUuid(appendPartition([]byte{op}, m.ID.Partition), m.ID.UUID)
	b = kbin.AppendInt64(kbin.AppendInt64(kbin.AppendInt64(b, m.StartOffset), m.EndOffset), m.MaxTimestamp)
	b = kbin.AppendInt32(kbin.AppendInt64(kbin.AppendInt32(b, m.BrokerID), m.EventTime), int32(m.Size))
	b = kbin.AppendBool(kbin.AppendInt8(kbin.AppendNullableBytes(b, m.Custom), int8(m.State)), m.TxnIndexEmpty)
	b = kbin.AppendArrayLen(b, len(m.Epochs))
	for _, e := range m.Epochs {
		b = kbin.AppendInt64(kbin.AppendInt32(b, e.Epoch), e.Start)
	}
	return b
}

// storageRequest says that the metadata manager is tierd's too.
func storageRequest(op byte, m segment.Metadata) []byte {
	return kbin.AppendBool(segmentRequest(op, m), true)
}

func (s *shim) query(op byte, p segment.Partition, epoch int32, offset int64) ([]byte, error) {
	const limit = 10_000 // No history has as many segments.
	return s.call(kbin.AppendInt32(kbin.AppendUuid(kbin.AppendInt64(kbin.AppendInt32(appendPartition([]byte{op}, p), epoch), offset), segment.UUID{}), limit))
}

func (s *shim) segments(op byte, p segment.Partition, epoch int32, offset int64) (segments []segment.Metadata, err error) {
	reply, err := s.query(op, p, epoch, offset)
	r := kbin.Reader{Src: reply}
	for n := r.ArrayLen(); n > 0; n-- {
		m := segment.Metadata{
			ID: segment.ID{Partition: p, UUID: r.Uuid()}, StartOffset: r.Int64(), EndOffset: r.Int64(), MaxTimestamp: r.Int64(), BrokerID: r.Int32(),
			EventTime: r.Int64(), Size: int64(r.Int32()), Custom: r.NullableBytes(), State: segment.State(r.Int8()), TxnIndexEmpty: r.Bool(),
		}
		for n := r.ArrayLen(); n > 0; n-- {
			m.Epochs = append(m.Epochs, segment.Epoch{Epoch: r.Int32(), Start: r.Int64()})
		}
		segments = append(segments, m)
	}
	return segments, err
}

func (s *shim) ready(p segment.Partition) error {
	_, err := s.query(opReady, p, 0, 0)
	return err
}

func (s *shim) list(p segment.Partition, epoch int32) ([]segment.Metadata, error) {
	return s.segments(opList, p, epoch, -1)
}

// find asks nothing for an offset whose epoch the broker does not know.
func (s *shim) find(p segment.Partition, epoch int32, offset int64) (m segment.Metadata, found bool, err error) {
	if epoch < 0 {
		return m, false, errors.New("the leader has no epoch for that offset")
	}
	segments, err := s.segments(opFind, p, epoch, offset)
	if len(segments) == 0 {
		return m, false, err
	}
	return segments[0], true, err
}

func (s *shim) highestOffset(p segment.Partition, epoch int32) (int64, error) {
	reply, err := s.query(opHighestOffset, p, epoch, 0)
	return (&kbin.Reader{Src: reply}).Int64(), err
}

func (s *shim) start(m segment.Metadata) error {
	_, err := s.call(segmentRequest(opStart, m))
	return err
}

func (s *shim) copy(m segment.Metadata, files []string, checkpoint []byte) error {
	request := storageRequest(opCopy, m)
	for _, file := range files {
		request = appendText(request, file)
	}
	_, err := s.call(kbin.AppendBytes(request, checkpoint))
	return err
}

func (s *shim) update(m segment.Metadata, to segment.State) error {
	op := byte(opDelete)
	if to == segment.CopyFinished {
		op = opFinish
	}
	b := kbin.AppendInt8(kbin.AppendUuid(kbin.AppendArrayLen(appendPartition([]byte{op}, m.ID.Partition), 1), m.ID.UUID), int8(to))
	_, err := s.call(kbin.AppendNullableBytes(kbin.AppendInt64(kbin.AppendInt32(b, s.broker.id), time.Now().UnixMilli()), nil))
	return err
}

func (s *shim) delete(m segment.Metadata) error {
	if err := s.update(m, segment.DeleteStarted); err != nil {
		return err
	}
	if _, err := s.call(storageRequest(opDeleteData, m)); err != nil {
		return err
	}
	return s.update(m, segment.DeleteFinished)
}

// deleteAll is what a leader does for a deleted topic, once and with no retry. It is called without the lock.
func (s *shim) deleteAll(p segment.Partition) {
	s.broker.cluster.w.locked(func() {
		all, _ := s.list(p, allEpochs)
		for _, m := range all {
			if s.delete(m) != nil {
				return
			}
		}
	})
}

func (s *shim) index(m segment.Metadata, kind segment.Index) ([]byte, error) {
	return s.call(kbin.AppendInt8(storageRequest(opIndex, m), int8(kind)))
}

// read returns as much of m's log as the daemon says belongs to the partition's.
func (s *shim) read(m segment.Metadata) ([]byte, error) {
	reply, err := s.call(kbin.AppendBool(kbin.AppendInt32(kbin.AppendInt32(storageRequest(opRead, m), 0), int32(m.Size)), false))
	if err != nil {
		return nil, err
	}
	r := kbin.Reader{Src: reply}
	end, _ := r.Int32(), r.ArrayLen()
	return r.Src[:min(int(end), len(r.Src))], nil
}
