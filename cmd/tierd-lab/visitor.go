package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/tierd/tierd/internal/lab"
)

// A site is a bucket that visitors read. They keep their files in dir.
type site struct {
	dir      string
	store    lab.Store
	bucket   *lab.Bucket
	settings lab.Settings
}

// A visitor is a command or a read replica. It has a shaper of its own, which
// slows and counts all of its requests, and none of the daemon's. It must be closed.
type visitor struct {
	store  *shaper
	proxy  *lab.Process
	config string

	// These are set if it is a read replica.
	replica *lab.Process
	address string
}

func (s site) newVisitor(ctx context.Context) (*visitor, error) {
	dir, err := os.MkdirTemp(s.dir, "visitor-")
	if err != nil {
		return nil, err
	}
	v := &visitor{config: filepath.Join(dir, "server.properties")}
	var endpoint string
	if v.store, v.proxy, endpoint, err = startShaper(filepath.Join(dir, "shaper"), s.store); err != nil {
		return nil, err
	}
	v.store.shapesAll.Store(true)
	err = s.settings.With(s.bucket.SettingsAt(endpoint)).Write(v.config)
	if err == nil {
		err = awaitListener(ctx, strings.TrimPrefix(endpoint, "http://"))
	}
	if err != nil {
		v.close()
		return nil, err
	}
	return v, nil
}

func awaitListener(ctx context.Context, address string) error {
	return lab.Poll(ctx, time.Minute, func(context.Context) error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (v *visitor) close() {
	if v.replica != nil {
		v.replica.Kill()
	}
	v.proxy.Kill()
}

// startReplica starts a read replica with its default options.
func (s site) startReplica(ctx context.Context) (*visitor, error) {
	v, err := s.newVisitor(ctx)
	if err != nil {
		return nil, err
	}
	v.address = freeAddress()
	v.replica, err = lab.Start(v.config+".log", nil, program(), "replica", "--listen", v.address, "--config", v.config)
	if err == nil {
		err = awaitListener(ctx, v.address)
	}
	if err != nil {
		v.close()
		return nil, err
	}
	return v, nil
}

// A line has the fields of the commands' JSON that the benchmark checks.
type line struct {
	Value             string
	Offset            int64
	Segments          int64
	Garbage, Metadata bool
}

// command runs one of tierd's, which must succeed. It returns what that printed, and the counts of its requests.
func (s site) command(ctx context.Context, args ...string) (lines []line, counts *shaper, err error) {
	v, err := s.newVisitor(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer v.close()
	out, err := runTierd(ctx, v.config, args...)
	if err != nil {
		return nil, nil, err
	}
	for text := range bytes.Lines(out) {
		var parsed line
		if err := json.Unmarshal(text, &parsed); err != nil {
			return nil, nil, fmt.Errorf("tierd %s printed %.200q: %w", args[0], text, err)
		}
		lines = append(lines, parsed)
	}
	return lines, v.store, nil
}

// runTierd returns the JSON that a command prints.
func runTierd(ctx context.Context, config string, args ...string) ([]byte, error) {
	var diagnostics bytes.Buffer
	cmd := exec.CommandContext(ctx, program(), append(args, "--json", "--config", config)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), lab.Environment...), &diagnostics
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("tierd %s: %w: %.1000s%.1000s", args[0], err, &diagnostics, out)
	}
	return out, nil
}
