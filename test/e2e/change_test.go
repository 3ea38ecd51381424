package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

const (
	settingPatch = `spec: {configuration: {settings: {max_connections: 123, s3/secret_access_key: hunter2}}}`
	podPatch     = `spec: {templates: {podTemplates: [{name: server, spec: {containers: [
  {name: clickhouse, image: "` + fixture.UpgradedImage + `", env: [{name: TZ, value: UTC}]},
  {name: backup, image: "backup:1"}]}}]}}`
)

func getSettingsFile(t *testing.T, f *fixture.Fixture) string {
	t.Helper()
	configMap, err := f.Client.CoreV1().ConfigMaps(f.Namespace).
		Get(t.Context(), "chi-events-common-configd", metav1.GetOptions{})
	assert.NoError(t, err)
	return configMap.Data["chop-generated-settings.xml"]
}

func TestFileIsRolledWithOneRestartAndUndone(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"--server-side=false", "--server-side=true"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 2))
			original := f.WriteManifest()
			f.NewKubectlCommand("apply", mode, "-f", original).ExpectExitCode(0)
			f.KeepOnlyFieldManagers("kubectl", "kubectl-client-side-apply")
			assertNoDiff := func(path string) {
				f.NewKubectlCommand("diff", mode, "-f", path).WithEnv("PATH=" + os.Getenv("PATH")).ExpectExitCode(0)
			}
			changed := f.WriteManifest(settingPatch, podPatch)

			output := f.NewFastRolloutCommand("--filename", changed).ExpectExitCode(0).Output
			assert.Contains(t, output, "setting max_connections: none -> 123", "env[TZ]", "containers[backup]")
			assert.NotContains(t, output, "hunter2")
			f.AssertOperatorResumed()
			f.AssertRestarted(f.Hosts()...)
			assert.Contains(t, getSettingsFile(t, f), "123")
			assertNoDiff(changed)
			assert.Contains(t, f.NewFastRolloutCommand("--filename", changed).ExpectExitCode(0).Output, "Nothing to do")
			record := f.NewKubectlCommand("get", "configmap", "kubectl-clickhouse.chi.events", "-o=yaml").ExpectExitCode(0)
			assert.NotContains(t, record.Output, "hunter2")

			f.Oracle.ResetRestarts()
			f.NewFastRolloutCommand("undo", "events").ExpectExitCode(0)
			f.AssertRestarted(f.Hosts()...)
			f.AssertRunningImage(fixture.InstalledImage, f.Hosts()...)
			assert.NotContains(t, getSettingsFile(t, f), "123")
			assertNoDiff(original)

			f.Oracle.ResetRestarts()
			f.NewUpgradeCommand().ExpectExitCode(0)
			f.NewFastRolloutCommand("--filename", changed, "--dry-run").ExpectExitCode(0)
		})
	}
}

func TestSettingThatTookTwoRolloutsIsUndone(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewFastRolloutCommand("--filename", f.WriteManifest(settingPatch), "--replica=0").ExpectExitCode(0)
	f.NewFastRolloutCommand("events").ExpectExitCode(0)
	f.AssertRestarted(f.Hosts()...)

	f.Oracle.ResetRestarts()
	f.NewFastRolloutCommand("undo", "events").ExpectExitCode(0)
	f.AssertRestarted(f.Hosts()...)
	assert.NotContains(t, getSettingsFile(t, f), "123")
}

func TestResumedUndoOfASettingRestartsOnlyTheCanary(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewFastRolloutCommand("--filename", f.WriteManifest(settingPatch), "--pause-after-canary").ExpectExitCode(4)
	f.Oracle.ResetRestarts()
	f.KillAfterWrite(f.NewFastRolloutCommand("undo", "events"), proxy.MatchRequest("delete", "pods"))
	f.NewRolloutCommand("resume").ExpectExitCode(0)
	f.AssertRestarted(f.Host(0, 0))
	f.AssertOperatorResumed()
}

func TestInvalidFileIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	for patch, expected := range map[string]struct {
		exitCode int
		message  string
	}{
		`spec: {templates: {podTemplates: [{name: server, spec: {tolerashuns: []}}]}}`:          {3, `unknown field "tolerashuns"`},
		`spec: {configuration: {clusters: [{name: main, layout: {shardsCount: 3}}]}}`:           {3, "added"},
		`{metadata: {labels: {version: 2}}, spec: {configuration: {settings: {key: hunter2}}}}`: {2, "labels"},
		`spec: {suspend: "no"}`:   {3, "would clear spec.suspend"},
		`metadata: {name: other}`: {1, "other"},
		`kind: Secret`:            {2, "there is no ClickHouseInstallation"},
	} {
		result := f.NewFastRolloutCommand("--filename", f.WriteManifest(patch)).ExpectExitCode(expected.exitCode)
		assert.Contains(t, result.Stderr, expected.message)
		assert.NotContains(t, result.Output, "hunter2")
	}
	f.AssertNoWrites()
}

func TestDirectoryWithOtherKindsAndCRLFIsRead(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	path := f.WriteManifest(settingPatch)
	manifest, err := os.ReadFile(path)
	assert.NoError(t, err)
	documents := "apiVersion: v1\nkind: Secret\nmetadata: {name: keys}\n---\n" + string(manifest)
	assert.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(documents, "\n", "\r\n")), 0o600))
	result := f.NewFastRolloutCommand("--filename", filepath.Dir(path), "--dry-run").ExpectExitCode(0)
	assert.Contains(t, result.Output, "skipped Secret keys", "Roll out to 2 hosts", "configuration")
	f.AssertNoWrites()
}

func TestPreparedEditOfAnotherToolIsRolledWithoutWritingItsFields(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	applyAsFlux := func(patches ...string) {
		path := f.WriteManifest(append(patches, `spec: {taskID: from-git}`)...)
		f.NewKubectlCommand("apply", "--server-side", "--force-conflicts", "--field-manager=kustomize-controller", "-f", path).
			ExpectExitCode(0)
	}
	applyAsFlux()
	f.WaitForTask("from-git")
	assert.Contains(t, f.NewFastRolloutCommand("--filename", f.WriteManifest(settingPatch)).ExpectExitCode(3).Stderr,
		"Flux owns chi/events", "rollout prepare")

	f.NewRolloutCommand("prepare").ExpectExitCode(0)
	f.AssertOperatorSuspended()
	assert.Contains(t, f.GetStatusOutput(), "Prepared")
	applyAsFlux(settingPatch)
	f.NewFastRolloutCommand("events", "--host", f.Host(0, 0)).ExpectExitCode(0)
	assert.Contains(t, f.GetStatusOutput(), "out of date: configuration, on "+f.Host(0, 1)+";")
	f.NewFastRolloutCommand("events").ExpectExitCode(0)
	f.AssertRestarted(f.Hosts()...)
	assert.Equal(t, "spec.suspend is set", f.IsOperatorSuspended(), false)
	assert.Equal(t, "status", f.GetStatus(f.Installation).Status, "Completed")
	assert.Equal(t, "task ID", f.GetStatus(f.Installation).TaskID, "from-git")
}

func TestAbortOfAPreparedEditAsksBeforeItResumesTheOperator(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewRolloutCommand("prepare").ExpectExitCode(0)
	f.NewRolloutCommand("abort").ExpectExitCode(0)
	assert.Equal(t, "spec.suspend is set", f.IsOperatorSuspended(), false)
	f.WaitStatus(f.Installation, "Completed")

	f.NewRolloutCommand("prepare").ExpectExitCode(0)
	f.Patch(f.Installation, `spec: {configuration: {settings: {logger/level: debug}}}`)
	assert.Contains(t, f.NewRolloutCommand("abort").ExpectExitCode(3).Stderr, "logger/level", "pass --yes")
	f.AssertOperatorSuspended()

	f.Patch(f.Installation, `spec: {suspend: null}`)
	assert.Contains(t, f.GetStatusOutput(), "`rollout prepare` set is gone")
	assert.Contains(t, f.NewFastRolloutCommand("events").ExpectExitCode(3).Stderr, "`rollout prepare` set is gone")
}

func TestUsersOwnSuspendKeepsTheRestartSuppression(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ installed, edit string }{
		"setting":             {`{}`, settingPatch},
		"setting from Secret": {secretSettingPatch, podPatch},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 2).WithMergePatch(c.installed))
			f.InstallHealer()
			f.Patch(f.Installation, `spec: {suspend: "yes"}`)
			f.Patch(f.Installation, c.edit)
			f.WaitStatus(f.Installation, "Aborted")
			f.NewFastRolloutCommand("events").ExpectExitCode(0)
			f.Patch(f.Installation, `spec: {configuration: {users: {reader/profile: default}}}`)
			f.NewFastRolloutCommand("events").ExpectExitCode(0) // the suppression was for the earlier generation
			f.NewHealCommand().ExpectExitCode(0)
			f.Patch(f.Installation, `spec: {suspend: null, taskID: merged}`)
			f.WaitForTask("merged")
			f.AssertRestarted(f.Hosts()...)
		})
	}
}

func TestSecondRolloutCancelsTheReconcileOfTheFirst(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 1 })
	f.NewFastRolloutCommand("--filename", f.WriteManifest(settingPatch), "--wait=false").ExpectExitCode(0)
	f.WaitStatus(f.Installation, "InProgress")

	f.Oracle.ResetRestarts()
	second := f.NewUpgradeCommand().Start()
	second.WaitOutput("canceled the reconcile of the previous rollout")
	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 0 })
	second.ExpectExitCode(0)
	f.AssertOperatorResumed()
	f.AssertRestarted(f.Hosts()...)
}

func TestImageIsSetWithoutAPodTemplate(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2).
		WithMergePatch(`spec: {defaults: {templates: {podTemplate: null}}, templates: {podTemplates: null}}`))
	f.NewUpgradeCommand("--waive=version-skew").ExpectExitCode(0)
	f.AssertRunningImage(fixture.UpgradedImage, f.Hosts()...)
	f.AssertOperatorResumed()
	f.AssertRestarted(f.Hosts()...)
}
