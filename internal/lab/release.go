package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// ErrNoHistory means that a commit cannot be had, as in a shallow clone or a source archive.
var ErrNoHistory = errors.New("the git history is not available")

// BuildCommit returns a folder with tierd and tierd-plugin.jar as they were at a commit of this repository.
func BuildCommit(ctx context.Context, commit string) (string, error) {
	libs, err := KafkaLibs(ctx, KafkaVersion)
	if err != nil {
		return "", err
	}
	return cached("tierd-"+commit, func(dir string) error {
		// The source lies outside the clone, so that no search or tool takes it for the present one.
		source, err := os.MkdirTemp("", "tierd-source-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(source)
		if err := checkOut(ctx, commit, source); err != nil {
			return err
		}
		program := filepath.Join(dir, "tierd")
		if err := run(ctx, nil, "go", "build", "-C", source, "-buildvcs=false", "-ldflags=-X main.version="+commit, "-o", program, "./cmd/tierd"); err != nil {
			return err
		}
		return run(ctx, nil, program, "plugin", "--kafka-libs", libs, "-o", filepath.Join(dir, "tierd-plugin.jar"))
	})
}

// checkOut writes the files of a commit into dir, and changes nothing in the clone.
func checkOut(ctx context.Context, commit, dir string) error {
	if err := run(ctx, nil, "git", "cat-file", "-e", commit+"^{commit}"); err != nil {
		return fmt.Errorf("%w; use a full clone, or run `git fetch --unshallow`: %w", ErrNoHistory, err)
	}
	archive := filepath.Join(dir, "source.tar")
	if err := run(ctx, nil, "git", "archive", "-o", archive, commit); err != nil {
		return err
	}
	return run(ctx, nil, "tar", "-xf", archive, "-C", dir)
}
