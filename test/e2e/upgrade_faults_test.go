package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
)

func TestVersionGuardRefusesAndWarnsAtPlanTime(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	for _, c := range []struct {
		image, waive string
		exitCode     int
		expected     string
	}{
		{image: fixture.ServerRepository + "24.8.14.39", exitCode: 3, expected: "refused by downgrade"},
		{image: fixture.ServerRepository + "24.8.14.39", waive: "downgrade", expected: "waived: 25.3 to 24.8.14.39"},
		{image: fixture.ServerRepository + "26.4.1.1", exitCode: 3, expected: "refused by version-skew"},
		{image: fixture.ServerRepository + "26.4.1.1", waive: "version-skew", expected: "format-change: from 26.3"},
		{image: fixture.ServerRepository + "25.8", expected: "floating-tag"},
		{image: "altinity/clickhouse-server:25.8.9.10207.altinitystable", expected: "format-change: from 25.8"},
		{image: "clickhouse/clickhouse-server@sha256:" + strings.Repeat("a", 64), expected: "unknown-version"},
		{image: "25.8", exitCode: 2, expected: "only a tag"},
		{image: "clickhouse/clickhouse-keeper:25.8", exitCode: 2, expected: "Keeper's image"},
	} {
		args := []string{"events", "--dry-run", "--image", c.image}
		if c.waive != "" {
			args = append(args, "--waive", c.waive)
		}
		assert.Contains(t, f.NewFastRolloutCommand(args...).ExpectExitCode(c.exitCode).Output, c.expected)
	}
	f.AssertNoWrites()
}

func TestUpgradeIsRefusedIfResumingTheOperatorWouldRestartHosts(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	for i, c := range []struct{ edit, expected string }{
		{`metadata: {annotations: {team: data}}`, "annotation team"},
		{`spec: {restart: RollingUpdate}`, "spec.restart is set"},
		{`spec: {configuration: {clusters: [{name: main, layout: {replicasCount: 3}}]}}`, "added"},
	} {
		chi := f.Install(operator.NewCHI(fmt.Sprint("events", i), 1, 2))
		f.Patch(chi, `spec: {suspend: "yes"}`)
		f.Patch(chi, c.edit)
		result := f.NewFastRolloutCommand(chi.Name, "--image", fixture.UpgradedImage).ExpectExitCode(3)
		assert.Contains(t, result.Output, "refused by pending-edits", c.expected)
	}
	f.AssertNoWrites()
}

func TestImagePullFailureRestartsOneHostAndRevertsIt(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	f.Behaviors.EditTag(fixture.UpgradedTag+"1", func(b *testenv.HostBehavior) { b.FailImagePull = true })
	f.Oracle.Allow(oracle.RestartedTwice) // the pod that never ran is deleted too
	result := f.NewFastRolloutCommand("events", "--image", fixture.UpgradedImage+"1", "--pre-pull=false").ExpectExitCode(4)
	assert.Contains(t, result.Output, "cannot pull", "serving again on "+fixture.InstalledImage)
	f.WaitInService(f.Installation)
	assert.Equal(t, "count of restarted hosts", len(f.Oracle.RestartCounts()), 1)
	f.AssertRunningImage(fixture.InstalledImage, f.Hosts()...)

	f.Oracle.ResetRestarts()
	f.NewUpgradeCommand().ExpectExitCode(0)
	f.AssertRestarted(f.Hosts()...)
	f.AssertOperatorResumed()
}

func TestOperatorResumeIsRefusedAfterAnOperatorUpgrade(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewUpgradeCommand("--pause-after-canary").ExpectExitCode(4)
	f.Operator.Configure(func(s *operator.Settings) { s.Version = "0.27.4" })
	f.Patch(f.Installation, `status: {chop-version: 0.27.4}`, "status")

	result := f.NewFastRolloutCommand("resume", "events").ExpectExitCode(4)
	assert.Contains(t, result.Output, "pending-edits", "the operator has changed from 0.27.1 to 0.27.4")
	f.AssertOperatorSuspended()
	f.NewFastRolloutCommand("resume", "events", "--waive", "pending-edits").ExpectExitCode(0)
	f.AssertRestarted(f.Hosts()...)
}
