package seed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierd/tierd/internal/kafka/admin"
	"github.com/tierd/tierd/internal/kafka/logdir"
	"github.com/tierd/tierd/segment"
)

var errNotAdopted = errors.New("does not hold the restored records: a client has created the topic, or the broker has just restarted; " +
	"delete the topic to begin anew, or keep it and end the restore with --cancel")

// carryOutDownload is a broker's part in a restore whose seeds hold records. While the download goes on, it says so in reply.
func (s Seeder) carryOutDownload(ctx context.Context, d *download, existing admin.Topic, reply *Reply) error {
	step := d.command.Step
	if step != Download && step != Create {
		s.jobs.stop(d.topic)
		err := d.confirmOrRemove(existing)
		reply.Final = errors.Is(err, errNotAdopted)
		return err
	}
	if existing.Partitions != nil {
		s.jobs.stop(d.topic)
		reply.Final = true
		return fmt.Errorf("the topic %s exists; if a client has created it, stop that client and delete the topic", d.topic)
	}
	j := s.jobs.ensure(d)
	if !j.hasEnded() {
		reply.WorkingAt = time.Now().UnixMilli()
		reply.Bytes = j.bytes.Load()
		return nil
	}
	reply.Bytes = j.bytes.Load()
	reply.Final = j.err != nil
	if j.err != nil || step == Download {
		return j.err
	}
	return d.place(ctx, s.Admin)
}

// place moves the downloads to where the broker looks for them.
func (d *download) place(ctx context.Context, client admin.Client) error {
	partitionsIn := map[string][]int32{}
	for index, seed := range d.command.seedsOf(d.broker) {
		id := segment.Partition{Topic: d.topic, Index: index}
		key := d.command.keyOf(seed)
		folders := logdir.Folders(d.logDirs, id)
		i := slices.IndexFunc(folders, func(f logdir.Folder) bool { return f.HasDownload(key) })
		if i < 0 {
			return fmt.Errorf("the download of %s is gone, as it is after a restart of the broker", id)
		}
		if err := folders[i].PlaceDownload(key); err != nil {
			return err
		}
		partitionsIn[d.logDirs[i]] = append(partitionsIn[d.logDirs[i]], index)
	}
	if len(d.logDirs) == 1 {
		return nil
	}
	if err := client.ChooseLogDirs(ctx, d.broker, d.topic, partitionsIn); err != nil {
		return fmt.Errorf("tell the broker which of its log.dirs has the records: %w", err)
	}
	return nil
}

// confirmOrRemove carries out the steps that follow the download.
func (d *download) confirmOrRemove(existing admin.Topic) error {
	for index, seed := range d.command.seedsOf(d.broker) {
		id := segment.Partition{Topic: d.topic, Index: index}
		folders := logdir.Folders(d.logDirs, id)
		if err := checkOpened(existing, id, d.broker, folders); err != nil {
			return err
		}
		if d.command.Step != Confirm {
			if err := inEach(folders, logdir.Folder.RemoveDownload); err != nil {
				return err
			}
			continue
		}
		key := d.command.keyOf(seed)
		if !slices.ContainsFunc(folders, func(f logdir.Folder) bool { return f.HasAdoptedDownload(key) }) {
			return fmt.Errorf("%s %w", id, errNotAdopted)
		}
	}
	return nil
}
