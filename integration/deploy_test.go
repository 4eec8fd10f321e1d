package integration

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"

	"github.com/tierd/tierd/internal/lab"
	"github.com/tierd/tierd/rsm"
	"github.com/tierd/tierd/rsm/s3store"
)

func deployFile(name string) string { return filepath.Join(lab.Root(), "deploy", name) }

func deployText(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(deployFile(name))
	check(t, err)
	return string(data)
}

// scratchFile writes text to a new file of that name.
func scratchFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// validator finds a program where .ci/run installs it, or else on PATH.
func validator(t *testing.T, name string) string {
	t.Helper()
	for _, dir := range []string{"promtool/usr", "compose", "kubernetes-validate", "rclone"} {
		if path, err := exec.LookPath(filepath.Join(lab.Root(), ".cache", dir, "bin", name)); err == nil {
			return path
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		unavailable(t, fmt.Errorf("%w; .ci/run installs it", err))
	}
	return path
}

// validate returns all that a validator prints, and fails the test if it objects.
func validate(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(bounded(t), validator(t, name), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

func TestDeployAlerts(t *testing.T) {
	t.Parallel()
	// A case lists the runbook only where it expects its alert to fire.
	cases := deployText(t, "alerts_test.yml")
	for _, line := range grep(deployText(t, "alerts.yml"), `- alert: `) {
		if name := strings.TrimPrefix(line, "- alert: "); !strings.Contains(cases, "runbook: docs/operating.md#"+strings.ToLower(name)+"\n") {
			t.Errorf("no case in alerts_test.yml fires %s, with its runbook", name)
		}
	}
	validate(t, "promtool", "check", "rules", deployFile("alerts.yml"))
	validate(t, "promtool", "test", "rules", deployFile("alerts_test.yml"))
}

func TestDeployDashboard(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Templating struct{ List []struct{ Name string } }
		Panels     []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	check(t, json.Unmarshal([]byte(deployText(t, "dashboard.json")), &dashboard))
	values := []string{"$__rate_interval", "5m"}
	for _, v := range dashboard.Templating.List {
		values = append(values, `"$`+v.Name+`"`, `".*"`)
	}
	// promtool parses queries only as rules.
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for j, target := range panel.Targets {
			query := strings.NewReplacer(values...).Replace(target.Expr)
			if strings.Contains(query, "$") {
				t.Errorf("the panel %q names an unknown variable: %s", panel.Title, query)
			}
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, query)
		}
	}
	if out := validate(t, "promtool", "check", "rules", scratchFile(t, "rules.yml", rules)); strings.Contains(out, " 0 rules") {
		t.Error("the dashboard has no queries")
	}
}

func TestDeployCompose(t *testing.T) {
	t.Parallel()
	var project struct {
		Services map[string]struct {
			Build *struct{ Context, Dockerfile, Target string }
			Ports []struct {
				Host string `json:"host_ip"`
			}
			Volumes []struct{ Type, Source string }
		}
	}
	out := mustRun(t, validator(t, "docker-compose"), "-f", deployFile("compose/compose.yaml"), "config", "--format", "json")
	check(t, json.Unmarshal([]byte(out), &project))
	for name, service := range project.Services {
		for _, port := range service.Ports {
			if port.Host != "127.0.0.1" {
				t.Errorf("%s publishes a port on %q", name, port.Host)
			}
		}
		for _, volume := range service.Volumes {
			if _, err := os.Stat(volume.Source); volume.Type == "bind" && err != nil {
				t.Error(err)
			}
		}
	}
	build := project.Services["kafka"].Build
	if build == nil {
		t.Fatal("no service kafka is built from the clone")
	}
	dockerfile, err := os.ReadFile(filepath.Join(build.Context, build.Dockerfile))
	check(t, err)
	if len(grep(string(dockerfile), `^FROM .* AS `+build.Target+`\n`)) != 1 {
		t.Errorf("the Dockerfile has no target %q", build.Target)
	}
}

func TestDeployUnit(t *testing.T) {
	t.Parallel()
	// systemd wants the program to exist, and only warns of a line that it does not understand.
	unit := strings.Replace(deployText(t, "tierd.service"), "ExecStart=/opt/tierd/tierd ", "ExecStart="+program()+" ", 1)
	if out := validate(t, "systemd-analyze", "verify", scratchFile(t, "tierd.service", unit)); strings.Contains(out, "tierd.service") {
		t.Error(out)
	}
}

func TestDeployKubernetes(t *testing.T) {
	t.Parallel()
	// The validator has the schemas of Kubernetes, but not Strimzi's.
	var own []string
	for _, name := range []string{"sidecar.yaml", "strimzi.yaml"} {
		own = append(own, slices.DeleteFunc(strings.Split(deployText(t, "kubernetes/"+name), "\n---\n"), func(document string) bool {
			return strings.Contains(document, "apiVersion: kafka.strimzi.io/")
		})...)
	}
	out := validate(t, "kubernetes-validate", "--strict", scratchFile(t, "all.yaml", strings.Join(own, "\n---\n")))
	if passed := grep(out, `passed`); len(passed) != len(own) {
		t.Errorf("%d of %d resources passed:\n%s", len(passed), len(own), out)
	}
}

var labKeys = aws.Credentials{AccessKeyID: lab.AccessKey, SecretAccessKey: lab.SecretKey}

func s3As(b *lab.Bucket, keys aws.Credentials) *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: &b.Endpoint, UsePathStyle: true, Region: "us-east-1",
		Credentials: credentials.StaticCredentialsProvider{Value: keys},
	})
}

func shippedPolicy(t *testing.T, b *lab.Bucket) string {
	t.Helper()
	return strings.ReplaceAll(deployText(t, "s3/policy.json"), "kafka-tiered", b.Name)
}

// keysUnder asks the bucket's MinIO for keys that may do only what a policy allows.
func keysUnder(t *testing.T, b *lab.Bucket, policy string) aws.Credentials {
	t.Helper()
	form := url.Values{"Action": {"AssumeRole"}, "Version": {"2011-06-15"}, "Policy": {policy}}.Encode()
	req, err := http.NewRequestWithContext(bounded(t), http.MethodPost, b.Endpoint, strings.NewReader(form))
	check(t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	check(t, v4.NewSigner().SignHTTP(t.Context(), labKeys, req, fmt.Sprintf("%x", sha256.Sum256([]byte(form))), "sts", "us-east-1", time.Now()))
	resp, err := http.DefaultClient.Do(req)
	check(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	var keys struct {
		ID     string `xml:"AssumeRoleResult>Credentials>AccessKeyId"`
		Secret string `xml:"AssumeRoleResult>Credentials>SecretAccessKey"`
		Token  string `xml:"AssumeRoleResult>Credentials>SessionToken"`
	}
	if err := xml.Unmarshal(body, &keys); err != nil || keys.Token == "" {
		t.Fatalf("MinIO gave no keys: %s", body)
	}
	return aws.Credentials{AccessKeyID: keys.ID, SecretAccessKey: keys.Secret, SessionToken: keys.Token}
}

// The policy allows each kind of request that tierd makes, and none of its actions can be left out.
func TestDeployPolicy(t *testing.T) {
	t.Parallel()
	b, ctx := newBucket(t, lab.MinIO), bounded(t)
	enableVersioning(t, b)
	denied := func(policy string) (requests []string) {
		note := func(_ any, err error) {
			var answer smithy.APIError
			switch {
			case errors.As(err, &answer) && answer.ErrorCode() == "AccessDenied":
				requests = append(requests, err.Error())
			case answer == nil || answer.ErrorCode() != "NoSuchLifecycleConfiguration":
				check(t, err)
			}
		}
		c, bucket, key := s3As(b, keysUnder(t, b, policy)), &b.Name, aws.String("object")
		check(t, b.Put(ctx, *key, []byte("data")))
		upload, err := s3As(b, labKeys).CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: bucket, Key: key})
		check(t, err)

		note(c.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: bucket}))
		note(c.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: bucket, Prefix: key}))
		note(c.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: bucket}))
		note(c.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: key, Body: strings.NewReader("data")}))
		note(c.CopyObject(ctx, &s3.CopyObjectInput{Bucket: bucket, Key: aws.String("copy"), CopySource: aws.String(b.Name + "/object")}))
		note(c.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: bucket, Key: key}))
		note(c.UploadPart(ctx, &s3.UploadPartInput{Bucket: bucket, Key: key, UploadId: upload.UploadId, PartNumber: aws.Int32(1), Body: strings.NewReader("data")}))
		note(c.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: bucket, Key: key, UploadId: upload.UploadId}))
		object, err := c.GetObject(ctx, &s3.GetObjectInput{Bucket: bucket, Key: key})
		note(nil, err)
		if err == nil {
			check(t, object.Body.Close())
		}
		note(c.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: bucket, Key: key}))
		note(c.GetBucketVersioning(ctx, &s3.GetBucketVersioningInput{Bucket: bucket}))
		note(c.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: bucket}))
		probe, err := s3As(b, labKeys).PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: aws.String("tierd-probe/a")})
		check(t, err)
		note(c.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: bucket, Key: aws.String("tierd-probe/a"), VersionId: probe.VersionId}))
		return requests
	}
	policy := shippedPolicy(t, b)
	if requests := denied(policy); requests != nil {
		t.Errorf("the policy denies:\n%s", strings.Join(requests, "\n"))
	}
	for _, action := range regexp.MustCompile(`"s3:[^"]+"`).FindAllString(policy, -1) {
		without := strings.NewReplacer(action+", ", "", ", "+action, "").Replace(policy)
		if action == `"s3:ListBucketVersions"` {
			continue // Unlike Amazon, MinIO always takes s3:ListBucket in its place.
		}
		if action == `"s3:DeleteObjectVersion"` {
			// Unlike Amazon, MinIO grants it with s3:DeleteObject, unless it is denied.
			deny := `"Statement": [{"Effect": "Deny", "Action": [` + action + `], "Resource": "arn:aws:s3:::*"},`
			without = strings.Replace(policy, `"Statement": [`, deny, 1)
		}
		if denied(without) == nil {
			t.Errorf("nothing needs %s", action)
		}
	}
}

// With a key.prefix, the docs narrow the policy to it. The objects that bind the store must lie within.
func TestDeployPolicyAllowsLifeObjects(t *testing.T) {
	t.Parallel()
	const prefix, name = "cluster-a/", "v1/life/marker.1"
	b, ctx := newBucket(t, lab.MinIO), bounded(t)
	keys := keysUnder(t, b, strings.Replace(shippedPolicy(t, b), "/*", "/"+prefix+"*", 1))
	store := openStore(t, b, s3store.Options{
		Endpoint: b.Endpoint, AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.SessionToken,
	})
	open := func(prefix string) *rsm.Bucket {
		bucket, err := rsm.New(store, rsm.Options{Prefix: prefix})
		check(t, err)
		return bucket
	}
	bucket := open(prefix)
	wantListed := func(want ...string) {
		t.Helper()
		names, err := bucket.LifeObjects(ctx, "")
		check(t, err)
		if !slices.Equal(names, want) {
			t.Errorf("the store lists %q, want %q", names, want)
		}
	}
	check(t, bucket.Probe(ctx, "policy"))
	check(t, bucket.PutLifeObject(ctx, name))
	wantListed(name)
	check(t, bucket.DeleteLifeObjects(ctx, name))
	wantListed()
	if open("cluster-b/").PutLifeObject(ctx, name) == nil {
		t.Error("the policy allows a write under another prefix")
	}
}

func TestDeployLifecycle(t *testing.T) {
	t.Parallel()
	var rules types.BucketLifecycleConfiguration
	decoder := json.NewDecoder(strings.NewReader(deployText(t, "s3/lifecycle.json")))
	decoder.DisallowUnknownFields()
	check(t, decoder.Decode(&rules))
	b := newBucket(t, lab.SeaweedFS) // MinIO refuses this kind of rule
	c := s3As(b, labKeys)
	_, err := c.PutBucketLifecycleConfiguration(bounded(t), &s3.PutBucketLifecycleConfigurationInput{Bucket: &b.Name, LifecycleConfiguration: &rules})
	check(t, err)
	kept, err := c.GetBucketLifecycleConfiguration(bounded(t), &s3.GetBucketLifecycleConfigurationInput{Bucket: &b.Name})
	check(t, err)
	if len(kept.Rules) != 2 {
		t.Errorf("the store keeps %+v, want two rules", kept.Rules)
	}
	enableVersioning(t, b)
	remarks := fmt.Sprint(openStore(t, b, s3store.Options{Endpoint: b.Endpoint}).Inspect(bounded(t), "cluster-a/"))
	wantText(t, remarks, "lifecycle 0 a rule aborts unfinished uploads", "versions 0 the bucket keeps old versions for 30 days")
}
