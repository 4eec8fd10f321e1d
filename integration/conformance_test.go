package integration

import (
	"archive/zip"
	"context"
	"flag"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tierd/tierd/internal/lab"
)

var conformance = flag.Bool("conformance", false, "run Kafka's own tests, and all main cases on every Kafka version")

// TestConformance runs Kafka's scripted tiered-storage tests, with tierd as their metadata manager.
func TestConformance(t *testing.T) {
	if !*conformance {
		t.Skip("make conformance runs this")
	}
	t.Parallel()
	libs, err := lab.KafkaTestLibs(t.Context())
	check(t, err)
	classPath := compile(t, "TopicBasedRemoteLogMetadataManager", filepath.Join(libs, "*"))
	tests, err := zip.OpenReader(filepath.Join(libs, "kafka-storage-"+lab.KafkaVersion+"-test.jar"))
	check(t, err)
	defer tests.Close()

	scripted := regexp.MustCompile(`^org/apache/kafka/tiered/storage/integration/\w+Test\.class$`)
	classes := 0
	for _, file := range tests.File {
		class := strings.TrimSuffix(file.Name, ".class")
		if name := path.Base(class); !scripted.MatchString(file.Name) || strings.HasPrefix(name, "Base") || strings.HasPrefix(name, "Transactions") {
			continue
		}
		classes++
		t.Run(path.Base(class), func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			// Each class has a case for each group protocol, which tiering never sees.
			out, err := exec.CommandContext(ctx, "java", lab.Java(classPath, "-Xmx2g", "-Dtierd.program="+program(),
				"org.junit.platform.console.ConsoleLauncher", "execute", "--disable-banner", "--disable-ansi-colors",
				"--select-iteration=method:"+strings.ReplaceAll(class, "/", ".")+"#executeTieredStorageTest(java.lang.String)[0]")...).CombinedOutput()
			if text := string(out); err != nil || len(grep(text, `\b1 tests successful`)) != 1 {
				_, failures, _ := strings.Cut(text, "Failures (")
				t.Errorf("%v\n%.3000s\n%.6000s", err, failures, strings.Join(grep(text, " tierd: "), "\n"))
			} else if len(grep(text, `tierd: .*retention.ms has no effect|tierd: .*is for Kafka's own`)) == 0 {
				t.Errorf("the daemon wrote nothing, so it may not have run:\n%.3000s", text)
			}
		})
	}
	if classes != 16 {
		t.Errorf("found %d scripted classes, want 16", classes)
	}
}
