package dirstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"iter"
	"os"
	"path"
	"strconv"

	"github.com/tierd/tierd/rsm"
)

// An open upload is the folder .tierd-uploads/<hash of its key>/<upload>, with
// a file for each part. The key itself is in a file beside that folder.
const (
	uploadsFolder = ".tierd-uploads"
	keyFile       = "key"
)

func uploadsOf(key string) string {
	return fmt.Sprintf("%s/%x", uploadsFolder, sha256.Sum256([]byte(key)))
}

// Begin implements [rsm.Store].
func (s *Store) Begin(ctx context.Context, key string) (string, error) {
	upload := rand.Text()
	return upload, s.in(ctx, func(root *os.Root) error {
		if err := root.MkdirAll(path.Join(uploadsOf(key), upload), 0o777); err != nil {
			return err
		}
		return root.WriteFile(path.Join(uploadsOf(key), keyFile), []byte(key), 0o666)
	})
}

// PutPart implements [rsm.Store].
func (s *Store) PutPart(ctx context.Context, key, upload string, number int, body rsm.Body) (string, error) {
	tag := strconv.Itoa(number)
	return tag, s.in(ctx, func(root *os.Root) error {
		f, err := root.Create(path.Join(uploadsOf(key), upload, tag)) // fails once the upload is aborted
		if err != nil {
			return err
		}
		if err := checked(body)(f); err != nil {
			_ = f.Close()
			return err
		}
		return f.Close()
	})
}

// Complete implements [rsm.Store].
func (s *Store) Complete(ctx context.Context, key, upload string, tags []string) error {
	return s.in(ctx, func(root *os.Root) error {
		err := write(root, key, func(w io.Writer) error {
			for i, tag := range tags {
				size, err := appendFile(root, w, path.Join(uploadsOf(key), upload, tag))
				if err != nil {
					return fmt.Errorf("part %s: %w", tag, err)
				}
				if size < rsm.MinPartSize && i < len(tags)-1 {
					return fmt.Errorf("part %s has only %d bytes", tag, size)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		return root.RemoveAll(uploadsOf(key))
	})
}

// Abort implements [rsm.Store].
func (s *Store) Abort(ctx context.Context, key string) error {
	return s.in(ctx, func(root *os.Root) error { return root.RemoveAll(uploadsOf(key)) })
}

// Uploads implements [rsm.Store].
func (s *Store) Uploads(ctx context.Context) iter.Seq2[rsm.Object, error] {
	return func(yield func(rsm.Object, error) bool) {
		for o, err := range s.List(ctx, uploadsFolder+"/", "") {
			if err == nil && path.Base(o.Key) != keyFile {
				continue
			}
			if err == nil {
				key, _ := os.ReadFile(path.Join(s.dir, o.Key)) // it may just have been completed
				o.Key = string(key)
			}
			if !yield(o, err) {
				return
			}
		}
	}
}
