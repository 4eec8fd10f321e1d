package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// The kinds of store.
const (
	Embedded  = "embedded" // gofakes3, in memory: enough for a demo, too lenient for a test
	MinIO     = "minio"
	SeaweedFS = "seaweedfs"
)

// ErrUnavailable means that a store cannot be had on this machine.
var ErrUnavailable = errors.New("the store is not available")

// A Store is a running S3 server, however it was started.
type Store interface {
	Endpoint() string
	Stop()
}

type server struct {
	endpoint string
	stop     func()
}

func (s server) Endpoint() string { return s.endpoint }
func (s server) Stop()            { s.stop() }

// StartStore starts a store that keeps its data in dir: in a container where a
// Docker engine runs, and else as a native program.
func StartStore(ctx context.Context, kind, dir string) (s Store, err error) {
	switch {
	case kind == Embedded:
		h := httptest.NewServer(gofakes3.New(s3mem.New()).Server())
		return server{h.URL, h.Close}, nil
	case kind != MinIO && kind != SeaweedFS:
		return nil, fmt.Errorf("the store %q is unknown; use %s, %s or %s", kind, Embedded, MinIO, SeaweedFS)
	case dockerRuns():
		s, err = startContainer(ctx, kind)
	default:
		s, err = startNative(ctx, kind, dir)
	}
	if err != nil {
		return nil, err
	}
	// A store answers its health check before it can write.
	err = Poll(ctx, time.Minute, func(ctx context.Context) error {
		b, err := NewBucket(ctx, s.Endpoint(), "ready-"+strconv.FormatInt(time.Now().UnixNano(), 10))
		if err != nil {
			return err
		}
		return b.Put(ctx, "ready", []byte("ready"))
	})
	if err != nil {
		s.Stop()
		return nil, fmt.Errorf("%s did not start: %w; its log is in %s", kind, err, dir)
	}
	return s, nil
}

var (
	minioEnv   = []string{"MINIO_ROOT_USER=" + AccessKey, "MINIO_ROOT_PASSWORD=" + SecretKey, "MINIO_UPDATE=off", "MINIO_BROWSER=off"}
	seaweedEnv = []string{"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey, "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	// With its defaults, SeaweedFS runs out of volumes at the second bucket.
	seaweedArgs = []string{
		"server", "-s3", "-s3.port.iceberg=0", "-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=64", "-volume.max=1000", "-volume.preStopSeconds=0",
	}
)

func startNative(ctx context.Context, kind, dir string) (Store, error) {
	program, err := storeProgram(ctx, kind)
	if err != nil {
		return nil, err
	}
	data, port := filepath.Join(dir, "data"), FreePort()
	if err := os.MkdirAll(data, 0o755); err != nil {
		return nil, err
	}
	env := minioEnv
	args := []string{"server", data, "--quiet", "--address", address(port), "--console-address", address(FreePort()), "--certs-dir", filepath.Join(dir, "certs")}
	if kind == SeaweedFS {
		env = seaweedEnv
		args = append(seaweedArgs, "-dir="+data, "-ip.bind=127.0.0.1", fmt.Sprint("-s3.port=", port), fmt.Sprint("-s3.port.grpc=", FreePort()))
		for _, part := range []string{"master", "volume", "filer"} {
			args = append(args, fmt.Sprintf("-%s.port=%d", part, FreePort()), fmt.Sprintf("-%s.port.grpc=%d", part, FreePort()))
		}
	}
	p, err := Start(filepath.Join(dir, kind+".log"), env, program, args...)
	if err != nil {
		return nil, err
	}
	return server{"http://" + address(port), p.Kill}, nil // SeaweedFS takes half a minute over SIGTERM
}

func storeProgram(ctx context.Context, kind string) (string, error) {
	program, pkg := "minio", "minio-server=2025.01.20.14.49.07"
	if kind == SeaweedFS {
		program, pkg = "weed", "seaweedfs=4.18"
	}
	dir, err := cached(kind, func(dir string) error {
		if _, err := exec.LookPath("micromamba"); err == nil {
			return run(ctx, nil, "micromamba", "create", "-q", "-y", "-p", dir, "-c", "conda-forge", pkg)
		}
		if kind == SeaweedFS {
			return fmt.Errorf("%w: SeaweedFS needs micromamba or a Docker engine", ErrUnavailable)
		}
		return run(ctx, []string{"GOBIN=" + filepath.Join(dir, "bin")}, "go", "install", "github.com/minio/minio@"+minioSource)
	})
	return filepath.Join(dir, "bin", program), err
}

// minioSource is built where there is no package, which takes some minutes.
const minioSource = "v0.0.0-20260212201848-7aac2a2c5b7c"
