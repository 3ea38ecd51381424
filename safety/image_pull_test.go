package safety_test

import (
	"testing"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestImagePullDecidesWhetherAHostMayStop(t *testing.T) {
	newCHIAt := func(tag string, changes ...Change) *Builder {
		return NewCHI(2).WithAll(SetImageTag(tag)).With("a", changes...)
	}
	pulled := func(version string) ImagePull { return ImagePull{State: Pulled, Version: version} }
	upgrade := func(changes ...Change) *Builder { return newCHIAt("25.3", changes...).UpgradeTo("25.4") }
	for _, c := range []struct {
		name     string
		builder  *Builder
		pull     ImagePull
		expected Rule // empty if the host may stop
	}{
		{"queued", upgrade(), ImagePull{State: PullQueued}, ImagePullRule},
		{"pulling", upgrade(), ImagePull{State: Pulling}, ImagePullRule},
		{"pulling for a host that is down", upgrade(EnterCrashLoop), ImagePull{State: Pulling}, ""},
		{"failed for a host that is down", upgrade(EnterCrashLoop), ImagePull{State: PullFailed}, ImagePullRule},
		{"cannot execute", upgrade(), ImagePull{State: BinaryFailed}, ImagePullRule},
		{"skipped", upgrade(), ImagePull{State: PullSkipped}, ""},
		{"unknown version", newCHIAt("25.3").UpgradeTo("latest"), pulled(""), ""},
		{"latest is newer", newCHIAt("25.3").UpgradeTo("latest"), pulled("25.8.1.1"), ""},
		{"latest is older", newCHIAt("25.3", SetVersion("25.3.8.1")).UpgradeTo("latest"), pulled("25.3.6.5"), Downgrade},
		{"latest is too new", newCHIAt("25.3", SetVersion("25.3.8.1")).UpgradeTo("latest"), pulled("26.4.1.1"), VersionSkew},
		{
			"a floating tag is older", newCHIAt("25.3.8.1", SetVersion("25.3.8.1")).UpgradeTo("25.3"),
			pulled("25.3.6.5"), Downgrade,
		},
		{"the tag is wrong", upgrade(SetVersion("25.3.8.1")), pulled("24.8.1.1"), Downgrade},
		{"private tags", newCHIAt("1.2", SetVersion("25.3.8.1")).UpgradeTo("latest"), pulled("25.4.1.1"), ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			request := c.builder.NewRequest("a")
			plan := Plan{Policy: request.Policy, Operation: request.Operation}
			result := plan.CheckImagePull(request.Installation, "a", request.DesiredContainers, c.pull)
			assert.Equal(t, "rule", result.Rule, c.expected)
			assert.Equal(t, "permitted", result.IsPermitted(), c.expected == "")
		})
	}
}
