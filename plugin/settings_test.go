package plugin

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestUsageErrorsComeBeforeTheKubeconfigIsRead(t *testing.T) {
	const restart = "rollout restart events "
	for args, expected := range map[string]string{
		"staus":                               "did you mean status?",
		"status pod/events":                   "is not a TARGET",
		"status chi/":                         "is not a TARGET",
		"status chi a/b":                      "is not a TARGET",
		"status events -A":                    "cannot be combined with -A",
		"status a b -A":                       "cannot be combined with -A",
		"status events -l a=b":                "cannot be combined with -l",
		"status --selector=":                  "the value is empty",
		"rollout restart -l a=(":              "--selector",
		"rollout resume a b":                  "takes one TARGET",
		"rollout restrat events":              "did you mean restart?",
		"rollout -f a.yaml -A":                "cannot be combined with a TARGET, -l or -A",
		"drain":                               "either NODE or -l SELECTOR",
		"heal --drain-cordoned":               "requires --watch",
		"drain a -l b=c":                      "either NODE or -l SELECTOR",
		"status -o xml":                       `no output format "xml"`,
		"status -o jsonpath={":                "jsonpath",
		"rollout restart":                     "TARGET is required",
		restart + "-o yaml":                   "cannot be streamed",
		restart + "--expect-plan=":            "expected the digest",
		restart + "--expect-plan=abc":         "expected the digest",
		restart + "--until=tomorrow":          "expected a time",
		restart + "--reason=":                 "the value is empty",
		restart + "--shard=":                  "the value is empty",
		restart + "--host=a,,b":               "the value is empty",
		restart + "--waive=backup=":           "nothing follows",
		restart + "--waive=stale-view":        "can be waived",
		restart + "--soak=-1s":                "a duration",
		restart + "--stop-timeout=0s":         "more than zero",
		restart + "--max-unavailable=0":       "a number from 1",
		restart + "--max-unavailable=101%":    "a number from 1",
		restart + "--max-failures=-1":         "zero or more",
		restart + "--started-before=tomorrow": "neither an age",
		restart + "--probe=http":              "expected sql or pod",
		restart + "--sql-secret=name":         "NAME/KEY",
		restart + "--dry-run=maybe":           "true or false",
		restart + "--image=a:1":               "unknown flag",
	} {
		code, stderr := runWithoutKubeconfig(t, strings.Fields(args)...)
		assert.Equal(t, "exit code of "+args, code, exitUsage)
		assert.Contains(t, stderr, expected)
	}
}

func TestFlagsChangeOnlyTheSettingsThatTheyName(t *testing.T) {
	var flags settingFlags
	cmd := new(cobra.Command)
	flags.addRunFlags(cmd)
	args := "--settle=0 --max-unavailable=25% --allow-downtime=No --probe=POD --wait=false " +
		"--waive=Backup,sessions --waive=peer-behind=db.a,b"
	assert.NoError(t, cmd.ParseFlags(strings.Fields(args)))
	actual := record.DefaultSettings()
	actual.Soak, actual.AllowDowntime, actual.Waivers = time.Hour, true, []safety.Waiver{{Rule: safety.Backup}}
	expected := actual
	expected.MinReadyTime, expected.MaxUnavailable = 0, new(intstr.FromString("25%"))
	expected.AllowDowntime, expected.PodStatusOnly, expected.NoWait = false, true, true
	expected.Waivers = []safety.Waiver{
		{Rule: safety.Backup}, {Rule: safety.Sessions}, {Rule: safety.PeerBehind, Scope: "db.a,b"},
	}
	flags.applyTo(&actual)
	assert.Equal(t, "settings", actual, expected)
}

func TestRepeatedFlagIsNeverDroppedSilently(t *testing.T) {
	run := func(flags ...string) (int, string) {
		return runWithoutKubeconfig(t, append([]string{"rollout", "restart", "events"}, flags...)...)
	}
	code, stderr := run("--check-sql", "SELECT 1", "--check-sql=SELECT 2")
	assert.Equal(t, "exit code with two --check-sql", code, exitUsage)
	assert.Contains(t, stderr, "--check-sql takes one query, but has 2")

	_, stderr = run("--soak=1m", "--soak=2m", "-n", "a", "--namespace=b", "--token=secret1", "--token=secret2")
	assert.Matches(t, stderr, "^warning: --soak is repeated", "^warning: --namespace is", "^warning: --token is")
	assert.NotContains(t, stderr, "secret")

	code, stderr = run("--shard=0", "--shard=1", "--waive=backup", "--waive=sessions", "--as-group=a", "--as-group=b",
		"-y", "--yes", "--check-sql=SELECT 1", "--check-sql=SELECT 1")
	assert.Equal(t, "exit code with repeatable or equal flags", code, exitError)
	assert.Matches(t, stderr, `\Aerror: reading the kubeconfig`)
}
