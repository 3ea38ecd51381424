package record

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

var fixtureTime = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

// newFormatOneRecord returns the content of testdata/format-1.yaml, which must never be rewritten.
func newFormatOneRecord() *Record {
	memory := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
	from := []safety.Container{{
		Name: "clickhouse", IsServer: true, Image: "server:25.3", PullPolicy: corev1.PullAlways,
		Requests: memory, Limits: memory,
	}}
	to := []safety.Container{{Name: "setup", IsInit: true, Image: "server:25.8"}}
	return &Record{
		Runner:      "ann on laptop",
		StopRequest: StopRequest{Abort: true, Runner: "ann on laptop", Actor: "bob on desk"},
		Healing: Healing{
			Attempts: map[string]Attempts{"restart/a": {Count: 2, LastTime: fixtureTime, Evidence: "log"}},
			Silences: map[string]Silence{"a": {Host: "a", EndTime: fixtureTime}},
		},
		History: []*Rollout{
			{Number: 1, Kind: Restart, State: Done, TruncatedHostCounts: HostCounts{Total: 3, Done: 2, Failed: 1}},
		},
		Current: &Rollout{
			Number: 2, Kind: Upgrade, State: Halted, Reason: "a failed", Actors: []string{"ann on laptop"},
			Started: fixtureTime, Ended: fixtureTime.Add(time.Hour), Selection: "--shard 0",
			ForceDeleteUsed: true, QuorumRecovery: true, Canary: "b", Soaked: true, MaxUnavailable: 4,
			Settings: Settings{
				Policy: safety.Policy{
					MinReadyTime: time.Second, MaxLag: time.Minute, NotReadyTimeout: time.Hour, AllowDowntime: true,
					Waivers: []safety.Waiver{{Rule: safety.Backup, Scope: "a"}},
				},
				MaxUnavailable: new(intstr.FromString("25%")), MaxFailures: 1, Soak: time.Minute, PauseAfterCanary: true,
				DrainTimeout: time.Second, StopTimeout: time.Minute, BlockedTimeout: time.Hour,
				CheckSQL: "SELECT 1", PodStatusOnly: true,
			},
			Generation: 7, OperatorVersion: "0.27.1", SuspendedOperator: true,
			Edits:         []kube.PatchOperation{{Op: "add", Path: "/image", Value: "server:25.8"}},
			UndoTemplates: []altinity.Template{{Name: "server", Containers: from}},
			Changes:       []Change{{To: to}, {From: from, To: to}},
			HostsDone:     fixtureTime.Add(time.Minute), TaskID: "task",
			Waits: []Wait{{Host: "a", Reason: "starting", Since: fixtureTime}},
			Hosts: []Host{{
				Name: "a", PodUID: "uid", ChangeIndex: 1, Phase: Failed,
				Started: fixtureTime, Ended: fixtureTime.Add(time.Second),
				Baseline: safety.Baseline{
					Known: true, TableCount: 3, Digest: 1<<64 - 1, MatchesPeer: true, BrokenPartCount: 1, Zxid: 9,
				},
				RestartCount: 1, WasDown: true, NewVersionRan: true, Reverted: true, Message: "crashed",
			}, {Name: "b", Phase: Verified}, {Name: "c", Phase: Stopping}, {Name: "d"}},
		},
	}
}

// newCompleteRecord returns the content of testdata/format-1-complete.yaml: every field of the first release.
func newCompleteRecord() *Record {
	rec := newFormatOneRecord()
	rec.Current.Skipped = []string{"e"}
	rec.Current.TruncatedHostCounts = HostCounts{Total: 6, Done: 5, Failed: 1}
	rec.History = append(rec.History, rec.Current.Clone())
	return rec
}

func encodeConfigMap(rec *Record) *corev1.ConfigMap {
	configMap := new(corev1.ConfigMap)
	encodeRecord(rec, configMap)
	return configMap
}

// decompressValues returns configMap's BinaryData as JSON. The gzip bytes differ between Go releases.
func decompressValues(t *testing.T, configMap *corev1.ConfigMap) map[string]string {
	return convertMap(configMap.BinaryData, func(compressed []byte) string {
		var text json.RawMessage
		assert.NoError(t, decompressJSON(compressed, &text))
		return string(text)
	})
}

func TestReleasedRecordsDecodeAndEncodeUnchanged(t *testing.T) {
	for file, rec := range map[string]*Record{
		"format-1.yaml": newFormatOneRecord(), "format-1-complete.yaml": newCompleteRecord(),
	} {
		t.Run(file, func(t *testing.T) {
			text, err := os.ReadFile("testdata/" + file)
			assert.NoError(t, err)
			released := new(corev1.ConfigMap)
			assert.NoError(t, yaml.UnmarshalStrict(text, released))
			decoded, err := decodeRecord(released)
			assert.NoError(t, err)
			assert.Equal(t, "decoded record", decoded, rec)

			encoded := encodeConfigMap(rec)
			assert.Equal(t, "annotations", encoded.Annotations, released.Annotations)
			released.Data[formatKey] = formatVersion // nothing else differs
			assert.Equal(t, "data", encoded.Data, released.Data)
			assert.Equal(t, "binaryData", decompressValues(t, encoded), decompressValues(t, released))
		})
	}
}

// collectFields maps each field of this module's struct types in value to whether it is ever non-zero.
func collectFields(value reflect.Value, isSetByField map[string]bool) {
	switch value.Kind() {
	case reflect.Pointer:
		collectFields(value.Elem(), isSetByField)
	case reflect.Slice, reflect.Map:
		for _, element := range value.Seq2() {
			collectFields(element, isSetByField)
		}
	case reflect.Struct:
		if !strings.Contains(value.Type().PkgPath(), "kubectl-clickhouse") {
			return
		}
		for field, fieldValue := range value.Fields() {
			name := value.Type().String() + "." + field.Name
			isSetByField[name] = isSetByField[name] || !fieldValue.IsZero()
			collectFields(fieldValue, isSetByField)
		}
	}
}

// A new in-memory field fails this test until it is set here and converted in stored.go.
func TestEveryFieldIsStored(t *testing.T) {
	rec := newCompleteRecord()
	rec.Current.Waits[0].Phase = "Loading"
	rec.Current.Hosts[0].Baseline.Faults = "0badf00d"
	rec.Current.Hosts[0].Baseline.Tables = &safety.TableNames{Shared: []string{"db.a"}, Own: []string{"db.b"}}
	rec.Current.ConfigurationHash = "hash"
	rec.Current.StopReason, rec.Current.ScopeDigest, rec.StopRequest.Reason = StopHostFailed, "scope", "CHG-1"
	rec.Current.Hosts[0].Duration, rec.Current.Settings.NoPrePull = time.Minute, true
	rec.Repairs = AuditLog{{Time: fixtureTime, Action: ActionRestart, Actor: "healer", Message: "a was Sick"}}
	rec.Current.AuditLog = AuditLog{{Reason: "CHG-1", Flags: []string{"--soak=0s"}, StopReason: StopHostFailed}}
	rec.Current.SpecChange = SpecChange{
		SpecHash: "b", PreviousSpecHash: "a", HasManifest: true, IsManifestWritten: true, Subjects: []string{"setting a"},
		IsPartial: true, TemplatesDigest: "digest", OutdatedHostCount: 1, KeepsTaskID: true,
		Configuration: ConfigurationPublished, ConfigurationTime: fixtureTime, PreviousConfigurationTime: fixtureTime,
	}
	rec.Current.DrainedNodes = []string{"worker"}
	rec.Current.Sequence = Sequence{Key: "key", Started: fixtureTime, IsLast: true}
	first := &rec.Current.Hosts[0]
	first.TemplateHash, first.PreviousTemplateHash, first.NeedsConfiguration = "b", "a", true
	rec.Healing.Silences[""] = Silence{EndTime: fixtureTime, Actor: "ann on laptop", Reason: "replacing a disk"}
	decoded, err := decodeRecord(encodeConfigMap(rec))
	assert.NoError(t, err)
	assert.Equal(t, "decoded record", decoded, rec)

	isSetByField := make(map[string]bool)
	collectFields(reflect.ValueOf(rec), isSetByField)
	maps.DeleteFunc(isSetByField, func(_ string, isSet bool) bool { return isSet })
	assert.ElementsMatch(t, "fields that are not stored", slices.Collect(maps.Keys(isSetByField)),
		[]string{
			"record.Settings.Timeout", "record.Settings.ForceDelete", "record.Settings.NoWait",
			"record.Settings.Until", "record.Settings.Reason", "record.Settings.ExpectedPlan",
			"record.Rollout.CancelsReconcile", "record.Host.ExpectedDuration",
		})
}

func TestCorruptRecordIsRejected(t *testing.T) {
	replaceInHeader := func(old, replacement string) func(*corev1.ConfigMap) {
		return func(c *corev1.ConfigMap) {
			c.Data[rolloutKey] = strings.Replace(c.Data[rolloutKey], old, replacement, 1)
		}
	}
	for expected, corrupt := range map[string]func(*corev1.ConfigMap){
		"upgrade the plugin":             func(c *corev1.ConfigMap) { c.Data[formatKey] = "3" },
		"it has no format":               func(c *corev1.ConfigMap) { c.Data = nil },
		"healing: ":                      func(c *corev1.ConfigMap) { c.Data[healingKey] = "{" },
		"rollout: ":                      func(c *corev1.ConfigMap) { delete(c.Data, rolloutKey) },
		"history cannot be decompressed": func(c *corev1.ConfigMap) { c.BinaryData[historyKey] = compressJSON([]any{nil}) },
		"it holds 0 of 4 hosts":          func(c *corev1.ConfigMap) { delete(c.BinaryData, formatChunkKey(0)) },
		"hosts.0: ":                      func(c *corev1.ConfigMap) { c.BinaryData[formatChunkKey(0)][40] ^= 1 },
		`state "Odd"`:                    replaceInHeader("Halted", "Odd"),
		"change 1":                       replaceInHeader(`"changes"`, `"lost"`),
	} {
		configMap := encodeConfigMap(newFormatOneRecord())
		corrupt(configMap)
		_, err := decodeRecord(configMap)
		assert.ErrorContains(t, err, expected)
		assert.Equal(t, "IsFatal for "+expected, kube.IsFatal(err), true)
	}
}

func TestFiveThousandHostsWithFullHistoryTakeUnderTwoThirdsOfAConfigMap(t *testing.T) {
	getRandomTime := func() time.Time { return fixtureTime.Add(mathrand.N(10 * time.Hour)) }
	var fullLog AuditLog
	for range 2 * maxAuditEntries {
		var text string // incompressible
		for len(text) < MaxReasonBytes {
			text += rand.Text()
		}
		fullLog = fullLog.Append(AuditEntry{
			Time: getRandomTime(), Action: ActionResume, Actor: rand.Text(), Reason: text[:MaxReasonBytes], Message: text,
		})
	}
	rec := &Record{Repairs: fullLog}
	for number := 1; number <= maxHistoryLength+2; number++ {
		r := &Rollout{Number: number, Kind: Restart, State: Done}
		if number > maxHistoryLength {
			r.AuditLog = fullLog
		}
		for i := range 5000 {
			r.Hosts = append(r.Hosts, Host{
				Name: fmt.Sprintf("chi-production-events-main-%d-%d", i/2, i%2), PodUID: rand.Text(),
				Phase: Verified, Started: getRandomTime(), Ended: getRandomTime(),
				Duration: mathrand.N(time.Hour).Truncate(time.Millisecond),
				Baseline: safety.Baseline{Known: true, TableCount: 300, Digest: mathrand.Uint64(), MatchesPeer: true},
			})
		}
		rec.setCurrent(r)
	}
	configMap := encodeConfigMap(rec)
	t.Logf("the ConfigMap has %d KiB", configMap.Size()>>10)
	if size := configMap.Size() >> 10; size > 680 {
		t.Errorf("the ConfigMap has %d KiB, expected at most 680, two thirds of the limit", size)
	}
	actual, err := decodeRecord(configMap)
	assert.NoError(t, err)
	assert.Equal(t, "current rollout is unchanged", reflect.DeepEqual(actual.Current, rec.Current), true)
	assert.Equal(t, "history length", len(actual.History), maxHistoryLength)
	assert.Equal(t, "host count of the newest history entry", len(actual.History[0].Hosts), 5000)
	for _, r := range actual.History {
		assert.Equal(t, fmt.Sprint("host counts of rollout ", r.Number), r.CountHosts(), HostCounts{Total: 5000, Done: 5000})
	}
}

func TestNewRolloutAbortsTheResumableOneAndAResumeDoesNot(t *testing.T) {
	rec := newFormatOneRecord()
	rec.setCurrent(rec.Current.Clone())
	assert.Equal(t, "history length after a resume", len(rec.History), 1)
	rec.setCurrent(&Rollout{Number: rec.NextNumber()})
	replaced := rec.History[0]
	assert.Equal(t, "state", replaced.State, Aborted)
	assert.Equal(t, "reason", replaced.Reason, "replaced by rollout 3")
	assert.Equal(t, "message of the failed host", replaced.Hosts[0].Message, "crashed")
}
