// Package rsm keeps segments as objects in a store, in the layout of Aiven's
// tiered storage plugin, with checksums added.
//
// No byte is stored or returned unless its checksum held. A segment's manifest
// is written last and deleted first, so a manifest proves that the log and the
// indexes beside it are whole.
//
// A log is divided in three independent ways. Chunks are compressed and encrypted, blocks of the
// resulting object are checked, and parts of it are uploaded. Package chunkcache has chunks of its own, of a fixed size.
package rsm

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"
)

// ErrNoObject means that the store answered, and the object is not there.
var ErrNoObject = errors.New("no such object")

// A Store's errors match these where they apply. The metrics count them apart.
var (
	// ErrNoBucket means that the bucket itself is not there. It must never look like [ErrNoObject].
	ErrNoBucket = errors.New("no such bucket")
	// ErrDenied means that the store does not accept the credentials, or does not allow them the request.
	ErrDenied = errors.New("access is denied")
	// ErrThrottled means that the store asks for fewer requests.
	ErrThrottled = errors.New("the store throttles requests")
)

// MinPartSize is the least size that S3 accepts for any part but the last.
const MinPartSize = 5 << 20

// A Store holds immutable objects. Every call must end by itself when the
// store falls silent.
//
// To add a kind of store:
//
//  1. Implement this interface in a new folder under rsm, as s3store and dirstore do. Let its errors match
//     [ErrNoObject], [ErrNoBucket], [ErrDenied] and [ErrThrottled] where they apply. If it speaks HTTP,
//     rsm/internal/storehttp has its transport, its retries, and the Watchdog that ends its silent requests.
//  2. Call fake.CheckStore, from internal/fake, in one of its tests. It runs internal/contract, which every store passes.
//  3. Add a file to internal/config that reads its settings and implements config.Store, and a case for it in store.go there.
//     That file also lists the classes that are allowed, and refuses the keys of the others; storage.go warns of keys with no effect.
//     No other package asks which kind of store it has.
//  4. If its buckets have lifecycle rules or old versions, make it an [Inspector] and a [Versioned], for `tierd doctor` and `tierd ls`.
//  5. Describe its keys in docs/configuration.md, and name it in the README's limits and in the changelog.
type Store interface {
	// Put writes a whole object, or nothing if the bytes that arrive differ from body.Content.
	Put(ctx context.Context, key string, body Body) error
	// Begin opens a multipart upload, which is invisible until Complete.
	Begin(ctx context.Context, key string) (upload string, err error)
	// PutPart writes the part with the given number, counted from 1. Parts are sent side by side, and
	// a store that takes them only in order makes each wait for the one before it. If the bytes that
	// arrive differ from body.Content, PutPart fails, or else Complete does.
	PutPart(ctx context.Context, key, upload string, number int, body Body) (tag string, err error)
	// Complete joins the parts, whose tags are given in order.
	Complete(ctx context.Context, key, upload string, tags []string) error
	// Abort discards every open upload of key. It succeeds if there is none, and never removes an
	// object. A store that has no such request, and drops unfinished uploads by itself, does nothing.
	Abort(ctx context.Context, key string) error
	// Get streams n bytes from off, or the whole object if n is negative. The
	// stream may end early. A missing object matches ErrNoObject, and a range
	// that starts past the end matches io.ErrUnexpectedEOF.
	Get(ctx context.Context, key string, off, n int64) (io.ReadCloser, error)
	// Delete removes objects. It succeeds for those that are not there.
	Delete(ctx context.Context, keys []string) error
	// Copy copies an object inside the store.
	Copy(ctx context.Context, from, to string) error
	// List yields the objects whose keys start with prefix and follow after, or
	// ends with an error. Those of one folder come in the order of their bytes.
	// It must show each write at once: an upload counts only when its objects are listed.
	List(ctx context.Context, prefix, after string) iter.Seq2[Object, error]
	// Folders yields the starts of keys, up to and with the first "/" after
	// prefix, or ends with an error. Some may have become empty.
	Folders(ctx context.Context, prefix string) iter.Seq2[string, error]
	// Uploads yields the open multipart uploads, or ends with an error. A store that cannot list them yields none.
	Uploads(ctx context.Context) iter.Seq2[Object, error]
}

// An Object is an entry of a listing.
type Object struct {
	Key  string
	Size int64
	// Modified is zero if the store does not say.
	Modified time.Time
	// Class is the storage class, in the words of its cloud. It is empty if the store does not say.
	Class string
	// Archived says that the object lies in a storage class from which it cannot be read until someone brings it back.
	Archived bool
}

// A Body is the content of one request. Reading it is subject to the upload
// rate limit, so a Store reads it once per attempt, as the bytes leave.
type Body struct {
	io.ReadSeeker
	// Content is what reading yields. It is there for checksums, and is valid only until the call returns.
	Content []byte
}
