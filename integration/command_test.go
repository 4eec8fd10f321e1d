package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/lab"
)

func attempt(t *testing.T, file string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	return attemptWith(t, nil, file, args...)
}

// attemptWith adds variables to the command's environment.
func attemptWith(t *testing.T, env []string, file string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(bounded(t), program(), append(args, "--config", file)...)
	cmd.Env = append(cmd.Environ(), env...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// tierd runs a command, and returns all that it printed.
func tierd(t *testing.T, file string, want int, args ...string) string {
	t.Helper()
	stdout, stderr, status := attempt(t, file, args...)
	if status != want {
		t.Fatalf("tierd %v exited with %d, want %d:\n%.3000s%s", args, status, want, stdout, stderr)
	}
	return stdout + stderr
}

func (r *rig) tierd(t *testing.T, want int, args ...string) string {
	t.Helper()
	return tierd(t, r.broker.File(), want, args...)
}

// lines runs a command with --json.
func lines[T any](t *testing.T, file string, want int, args ...string) (values []T) {
	t.Helper()
	stdout, stderr, status := attempt(t, file, append(args, "--json")...)
	if status != want {
		t.Fatalf("tierd %v exited with %d, want %d:\n%.3000s%s", args, status, want, stdout, stderr)
	}
	for line := range strings.Lines(stdout) {
		var value T
		check(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

func saved(t *testing.T, settings lab.Settings) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "server.properties")
	check(t, settings.Write(file))
	return file
}

// bucketOnly is a file that leads to no broker.
func (r *rig) bucketOnly(t *testing.T) string {
	return saved(t, r.bucket.SettingsAt(r.proxy.URL).With(r.ring.Settings, lab.Settings{"listeners": "PLAINTEXT://" + freeAddress()}))
}

func wantText(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%.4000s", pattern, text)
		}
	}
}

func (r *rig) endsSound(t *testing.T) {
	totals := lines[struct {
		Segments int
		Metadata bool
	}](t, r.broker.File(), 0, "verify", "--deep")
	if len(totals) != 1 || totals[0].Segments == 0 || !totals[0].Metadata {
		t.Errorf("verify says %+v", totals)
	}
}

func (r *rig) restartWith(t *testing.T, b *lab.Broker, settings lab.Settings) {
	t.Helper()
	b.Stop()
	b.Settings = b.Settings.With(settings)
	check(t, b.Start(t.Context()))
}

func freeAddress() string { return fmt.Sprint("127.0.0.1:", lab.FreePort()) }
