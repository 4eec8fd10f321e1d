package integration

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/lab"
)

// mustRun returns a program's standard output.
func mustRun(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(bounded(t), name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s\n%s", name, err, out[max(0, len(out)-3000):], stderr.Bytes()[max(0, stderr.Len()-5000):])
	}
	return string(out)
}

func kafkaJars(t *testing.T) string {
	t.Helper()
	libs, err := lab.KafkaLibs(t.Context(), lab.KafkaVersion)
	check(t, err)
	return filepath.Join(libs, "*")
}

func (r *rig) otherClients(t *testing.T) {
	const records = 6_000
	r.tier(t, "clients", records)
	var want strings.Builder
	for offset := range int64(records) {
		fmt.Fprintf(&want, "%s\n", lab.Value("clients", offset))
	}
	same := func(t *testing.T, got string) {
		if got != want.String() {
			t.Errorf("read %d lines that differ from the %d records", strings.Count(got, "\n"), records)
		}
	}
	t.Run("franz-go", func(t *testing.T) { r.verify(t, "clients", 0, records) })
	t.Run("Java", func(t *testing.T) {
		same(t, mustRun(t, "java", lab.Java(kafkaJars(t), "org.apache.kafka.tools.consumer.ConsoleConsumer",
			"--bootstrap-server", r.broker.Addr, "--topic", "clients", "--from-beginning", "--max-messages", fmt.Sprint(records))...))
	})
	t.Run("librdkafka", func(t *testing.T) {
		same(t, mustRun(t, validator(t, "kcat"), "-C", "-b", r.broker.Addr, "-t", "clients", "-o", "beginning", "-e", "-q", "-X", "check.crcs=true"))
	})
}
