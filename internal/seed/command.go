// Package seed lets `tierd restore` have the brokers' daemons create and remove seeds.
//
// A new partition begins at the offset of our choice only if its broker finds a seed: a folder with an empty log.
// The restore cannot reach the brokers' disks, so it puts a [Command] into its restore lock. Each broker's [Seeder]
// carries that out, and records a [Reply]. docs/formats.md describes the bytes of both.
//
// The seeds of an ordinary topic, which is not tiered, hold its records. With a backup, those of a tiered topic hold
// its tail. The daemons download both from the bucket.
//
// A folder that a broker has adopted, or that holds records which no daemon has downloaded, is never replaced or removed.
package seed

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"iter"
	"slices"

	"github.com/tierd/tierd/internal/bucket/journal"
	"github.com/tierd/tierd/segment"
)

// The format versions of a command. An older daemon would leave records out, if it took a later one for an earlier.
const (
	TieredVersion   = 1
	OrdinaryVersion = 2
	BackupVersion   = 3
)

// A Step is what a command asks of the daemons.
type Step string

// The steps.
const (
	// Create makes the seeds, in place of any earlier ones.
	Create Step = "seed"
	// Download comes before Create if the seeds hold records. It writes the records where the broker does not look for them yet.
	Download Step = "download"
	// Confirm comes before Remove for an ordinary topic. It fails unless the broker has adopted the downloads.
	Confirm Step = "confirm"
	// Remove removes the seeds that no broker has adopted.
	Remove Step = "clear"
	// Cancel is the same as Remove to the daemons. No attempt at the restore goes on under it.
	Cancel Step = "cancel"
)

// A Command is the content of a restore lock. It also keeps the choices of the first attempt, which a later one must repeat.
type Command struct {
	Version int `json:"version"`
	// Serial is new with each change, and the replies repeat it.
	Serial string `json:"serial"`
	Step   Step   `json:"step"`
	// Source is the id of the topic that is restored, and Target that of the new one, once it has been created.
	Source segment.UUID `json:"source"`
	Target segment.UUID `json:"target,omitzero"`
	// SourceTopic is the source's name. Only a command whose seeds hold records has it.
	SourceTopic string `json:"sourceTopic,omitempty"`
	// Backup is set in a command of BackupVersion.
	Backup *Backup `json:"backup,omitempty"`
	// Seeds has one for each partition, at its number.
	Seeds []Seed `json:"seeds"`
}

// A Backup says where the tails come from, and what kind of topic they are for.
type Backup struct {
	Life   segment.UUID    `json:"life"`
	Point  journal.PointID `json:"point"`
	Window journal.Window  `json:"journal"`
	// Tiered says that the new topic is, and Compacted that the source was.
	Tiered    bool `json:"tiered,omitempty"`
	Compacted bool `json:"compacted,omitempty"`
	// WholeCluster says that the topic is one of `tierd restore --all`, and AllRecords that this goes beyond its point.
	WholeCluster bool `json:"wholeCluster,omitempty"`
	AllRecords   bool `json:"allRecords,omitempty"`
}

// A Seed makes a new partition begin at Next. The finished segments are restored from Start up to End, and any tail follows them.
type Seed struct {
	Broker int32 `json:"broker"`
	Start  int64 `json:"start"`
	End    int64 `json:"end"`
	Next   int64 `json:"next"`
	// Records is nil in a command of TieredVersion.
	Records *Records `json:"records,omitempty"`
}

// Tail returns the seed's tail, or nil if it has none.
func (s Seed) Tail() *Tail {
	if s.Records == nil {
		return nil
	}
	return s.Records.Tail
}

// LocalStart returns the first offset on the disk of a tiered topic's broker.
func (s Seed) LocalStart() int64 {
	if s.Tail() != nil {
		return s.End
	}
	return s.Next
}

// Records says which of the source's records a seed holds.
type Records struct {
	// Bytes is the most that they take.
	Bytes int64 `json:"bytes"`
	// Epoch is the last leader epoch of the source's log, and EpochStart is where that begins.
	Epoch      int32 `json:"epoch"`
	EpochStart int64 `json:"epochStart"`
	// Missing is how many of the seed's offsets the bucket lacks.
	Missing int64 `json:"missing,omitempty"`
	// CutOff has the transactions whose ends are not restored. They are left out.
	CutOff []journal.Part `json:"cutOff,omitempty"`
	Tail   *Tail          `json:"tail,omitempty"`
	// Shared says that share groups read the topic.
	Shared bool `json:"shared,omitempty"`
}

// A Tail is the records from a seed's End on, which a backup has or helps with.
type Tail struct {
	// End is the offset after the last record, whose leader epoch is Epoch.
	End   int64 `json:"end"`
	Epoch int32 `json:"epoch"`
	// Beyond is how many of the last offsets hold only the transactions in Kept. The other records there are left out.
	Beyond int64          `json:"beyond,omitempty"`
	Kept   []journal.Part `json:"kept,omitempty"`
	// Missing and CutOff are as in [Records].
	Missing int64          `json:"missing,omitempty"`
	CutOff  []journal.Part `json:"cutOff,omitempty"`
	// Gaps reaches from the first offset that is missing to the last.
	Gaps segment.Range `json:"gaps,omitzero"`
}

// Want returns the log of a seed's tail.
func (b *Backup) Want(s Seed) journal.Want {
	tail := s.Tail()
	tip := segment.Tip{End: tail.End, Epochs: []segment.Epoch{{Epoch: tail.Epoch, Start: tail.End - 1}}}
	return journal.Want{Start: s.End, Tip: tip, Compacted: b.Compacted, Cut: tail.End - tail.Beyond}
}

func (r *Records) aborted() (aborted []segment.AbortedTransaction) {
	for _, t := range r.CutOff {
		aborted = append(aborted, segment.AbortedTransaction{Producer: t.Producer, First: t.First, Last: t.Last})
	}
	return aborted
}

// A Reply says that a broker has carried out the command with this serial, or why it has not.
type Reply struct {
	Serial string `json:"serial"`
	Error  string `json:"error,omitempty"`
	// Final says that the Error will not pass while the command stands.
	Final bool `json:"final,omitempty"`
	// WorkingAt is set while a download goes on, to the daemon's time in Unix milliseconds. Bytes says how far it has come.
	WorkingAt int64 `json:"workingAtMs,omitempty"`
	Bytes     int64 `json:"bytes,omitempty"`
}

// IsWorking reports whether another reply is to follow.
func (r Reply) IsWorking() bool { return r.WorkingAt != 0 }

// ParseCommand decodes the command in the restore lock on a topic name.
func ParseCommand(topic string, data []byte) (Command, error) {
	var c Command
	err := json.Unmarshal(data, &c)
	lacksRecords := slices.ContainsFunc(c.Seeds, func(s Seed) bool { return s.Records == nil })
	hasRecords := c.Version == OrdinaryVersion || (c.Version == BackupVersion && c.Backup != nil)
	isKnown := c.Version == TieredVersion || (hasRecords && !lacksRecords)
	if err != nil || !isKnown {
		return c, fmt.Errorf("another version of tierd is restoring %s; run the same version here", topic)
	}
	return c, nil
}

// IsOrdinary reports whether the new topic is not tiered.
func (c Command) IsOrdinary() bool {
	return c.Version == OrdinaryVersion || (c.Backup != nil && !c.Backup.Tiered)
}

// Downloads reports whether the seeds hold records.
func (c Command) Downloads() bool { return c.Version != TieredVersion }

// seedsOf yields the seeds of one broker, each with the number of its partition.
func (c Command) seedsOf(broker int32) iter.Seq2[int32, Seed] {
	return func(yield func(int32, Seed) bool) {
		for i, s := range c.Seeds {
			if s.Broker == broker && !yield(int32(i), s) {
				return
			}
		}
	}
}

// keyOf returns a text that stands for the content of a seed with records.
func (c Command) keyOf(s Seed) string {
	content := Command{Source: c.Source, Backup: c.Backup, Seeds: []Seed{s}}
	return fmt.Sprintf("%x", sha256.Sum256(content.Encode()))
}

// Encode returns the bytes that are stored.
func (c Command) Encode() []byte {
	data, _ := json.Marshal(c) // None of its fields can fail.
	return data
}

// ParseReply decodes a broker's reply. If there is none, it returns the zero Reply, which answers no command.
func ParseReply(data []byte) Reply {
	var r Reply
	if err := json.Unmarshal(data, &r); err != nil {
		return Reply{}
	}
	return r
}

func (r Reply) encode() []byte {
	data, _ := json.Marshal(r) // None of its fields can fail.
	return data
}
