package lab

import (
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// quietSharing keeps a JVM from printing why it passes over a class or the whole archive.
// It does the latter, and runs as usual, if its class path does not begin with the archive's jars.
const quietSharing = "-Xlog:cds*=off"

// ArchiveClasses returns a class-data-sharing archive for [ClusterOptions.Classes]. With it, a broker
// of KafkaVersion starts on about half the CPU. Making it takes as long as a few starts, once for each JDK.
func ArchiveClasses(ctx context.Context) (string, error) {
	const file = "classes.jsa"
	libs, err := KafkaLibs(ctx, KafkaVersion)
	if err != nil {
		return "", err
	}
	// The archive names the jars by their paths, which must outlive a clone that only links to .cache.
	libs, err = filepath.EvalSymlinks(libs)
	if err != nil {
		return "", err
	}
	id, err := archiveID(ctx, libs)
	if err != nil {
		return "", err
	}
	dir, err := cached(fmt.Sprintf("classes-%s-%08x", KafkaVersion, id), func(dir string) error {
		list := filepath.Join(dir, "classes.txt")
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := listClasses(ctx, list); err != nil {
			return err
		}
		dump := []string{"-Xshare:dump", "-XX:SharedClassListFile=" + list, "-XX:SharedArchiveFile=" + filepath.Join(dir, file)}
		return run(ctx, nil, "java", Java(filepath.Join(libs, "*"), dump...)...)
	})
	return filepath.Join(dir, file), err
}

// archiveID changes whenever a JVM would refuse the old archive: with the JDK, and when the jars move or are fetched again.
func archiveID(ctx context.Context, libs string) (uint32, error) {
	jdk, err := exec.CommandContext(ctx, "java", "-Xinternalversion").Output()
	if err != nil {
		return 0, fmt.Errorf("java: %w", err)
	}
	fetched, err := os.Stat(filepath.Join(libs, doneFile))
	if err != nil {
		return 0, err
	}
	return crc32.ChecksumIEEE(fmt.Appendf(jdk, "%s %d", libs, fetched.ModTime().Unix())), nil
}

// listClasses writes to list which classes a broker loads as it starts, serves a topic, and stops.
func listClasses(ctx context.Context, list string) error {
	const topic, records = "classes", 10
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "tierd-classes-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	cluster, err := NewCluster(ctx, ClusterOptions{Dir: dir})
	if err != nil {
		return err
	}
	defer cluster.Kill()
	broker := cluster.Brokers[0]
	broker.Options = []string{"-XX:DumpLoadedClassList=" + list}
	if err := cluster.Start(ctx); err != nil {
		return err
	}
	defer broker.Stop()
	client, err := cluster.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := CreateTopic(ctx, client, topic, 1, nil); err != nil {
		return err
	}
	if err := Produce(ctx, client, topic, 0, records, nil); err != nil {
		return err
	}
	return cluster.Verify(ctx, topic, 0, records)
}
