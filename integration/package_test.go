package integration

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tierd/tierd/internal/lab"
)

func TestPackages(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the packages are for Linux")
	}
	const version, packaged = "abc1234-dirty", "0.0.0+abc1234.dirty"
	dist := t.TempDir()
	// Not bounded: with a cold cache it compiles tierd and nfpm.
	build := exec.CommandContext(t.Context(), "make", "-C", lab.Root(), "dist", "ARCHES="+runtime.GOARCH, "VERSION="+version, "DIST="+dist)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("make dist: %v\n%s", err, out)
	}
	built := func(t *testing.T, pattern string) string {
		t.Helper()
		found, err := filepath.Glob(filepath.Join(dist, pattern))
		if err != nil || len(found) != 1 {
			t.Fatalf("make dist wrote %v for %s: %v", found, pattern, err)
		}
		return found[0]
	}
	installed := []string{
		"-rwxr-xr-x /opt/tierd/tierd", "-rw-r--r-- /opt/tierd/tierd-plugin.jar", "l--------- /usr/bin/tierd", // Linux ignores a link's mode
		"-rw-r--r-- /usr/lib/systemd/system/tierd.service", "-rw-r--r-- /usr/share/doc/tierd/LICENSE",
		"-rw-r--r-- /usr/share/tierd/alerts.yml", "-rw-r--r-- /usr/share/tierd/dashboard.json",
	}

	t.Run("Tarball", func(t *testing.T) {
		dir := t.TempDir()
		mustRun(t, "tar", "-xzf", built(t, "*.tar.gz"), "-C", dir, "--strip-components=1")
		for _, line := range installed {
			_, err := os.Stat(filepath.Join(dir, filepath.Base(line)))
			check(t, err)
		}
		binary, err := elf.Open(filepath.Join(dir, "tierd"))
		check(t, err)
		defer binary.Close()
		for _, p := range binary.Progs {
			if p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC {
				t.Errorf("the binary is not static: it has %v", p.Type)
			}
		}
		wantLines(t, mustRun(t, filepath.Join(dir, "tierd"), "version"), "tierd "+version)

		// The main job, with no more rights than the shipped policy gives.
		r := layRig(t, lab.MinIO, lab.ClusterOptions{Settings: lab.Plugin(filepath.Join(dir, "tierd-plugin.jar"))})
		keys := keysUnder(t, r.bucket, shippedPolicy(t, r.bucket))
		r.broker.Settings = r.broker.Settings.With(lab.Settings{
			"rsm.config.storage.aws.access.key.id":     keys.AccessKeyID,
			"rsm.config.storage.aws.secret.access.key": keys.SecretAccessKey,
			"rsm.config.storage.aws.session.token":     keys.SessionToken,
		})
		check(t, r.Start(t.Context()))
		prefix := r.tier(t, "packaged", 10_000)
		r.verify(t, "packaged", 0, 10_000)
		if len(r.logReads(prefix)) == 0 {
			t.Error("nothing was read from the bucket")
		}
		daemon, err := r.broker.Daemon()
		check(t, err)
		running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", daemon))
		check(t, err)
		if unpacked, err := os.Stat(filepath.Join(dir, "tierd")); err != nil || !os.SameFile(running, unpacked) {
			t.Errorf("the broker did not start the unpacked tierd: %v", err)
		}
		r.deleteTopic(t, "packaged")
		r.awaitEmpty(t, prefix)
	})

	t.Run("Deb", func(t *testing.T) {
		dpkg, deb, dir := validator(t, "dpkg-deb"), built(t, "*.deb"), t.TempDir()
		wantLines(t, mustRun(t, dpkg, "--field", deb), "Version: "+packaged, "Architecture: "+runtime.GOARCH)
		var listed strings.Builder
		for line := range strings.Lines(mustRun(t, dpkg, "--contents", deb)) {
			fields := strings.Fields(line)
			fmt.Fprintln(&listed, fields[0], strings.TrimPrefix(fields[5], "."))
		}
		wantLines(t, listed.String(), installed...)
		mustRun(t, dpkg, "--extract", deb, dir)
		target, err := os.Readlink(filepath.Join(dir, "usr/bin/tierd"))
		check(t, err)
		wantLines(t, mustRun(t, filepath.Join(dir, target), "version"), "tierd "+version)
	})

	t.Run("RPM", func(t *testing.T) {
		wantLines(t, mustRun(t, validator(t, "rpm"), "--dbpath", t.TempDir(), "-qp", built(t, "*.rpm"),
			"--queryformat", `%{VERSION}\n[%{FILEMODES:perms} %{FILENAMES}\n]`), append(installed, packaged)...)
	})
}

func TestPackageVersions(t *testing.T) {
	t.Parallel()
	for described, want := range map[string]string{
		"devel":                   "0.0.0+devel",
		"1234567":                 "0.0.0+1234567", // a hash, which must not outrank a release
		"8a2097f-dirty":           "0.0.0+8a2097f.dirty",
		"v1.2.0":                  "1.2.0",
		"v1.2.0-dirty":            "1.2.0+dirty",
		"v1.2.0-3-gabc1234-dirty": "1.2.0+3.gabc1234.dirty",
		"v1.2.0-rc.1":             "1.2.0~rc.1",
		"v1.2.0-rc1-3-gabc1234":   "1.2.0~rc1+3.gabc1234",
		"nightly/a_b":             "0.0.0+nightly.a.b",
	} {
		if got := strings.TrimSpace(mustRun(t, deployFile("package/version.sh"), described)); got != want {
			t.Errorf("%s became %s, want %s", described, got, want)
		}
	}
}

func wantLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains("\n"+text+"\n", "\n"+line+"\n") {
			t.Errorf("no line is %q in:\n%s", line, text)
		}
	}
}
