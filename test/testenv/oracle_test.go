package testenv_test

import (
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
)

func TestOracleDetectsEachViolation(t *testing.T) {
	t.Parallel()
	// Each action causes one violation on scenario.host.
	type scenario struct {
		*testenv.Env
		t          *testing.T
		host, peer string
	}
	blockStart := func(s *testenv.HostBehavior) { s.StartDuration = time.Hour }
	stopBoth := func(s scenario) {
		s.Behaviors.EditAll(blockStart)
		deletePod(s.t, s.Env, s.peer, 30)
		deletePod(s.t, s.Env, s.host, 30)
	}
	for _, c := range []struct {
		name     string
		keeper   bool
		expected oracle.Kind
		action   func(scenario)
	}{
		{name: "both replicas", expected: oracle.LastReplica, action: stopBoth},
		{name: "peer out of service", expected: oracle.LastReplica, action: func(s scenario) {
			s.Oracle.Allow(oracle.LeftOutOfService, s.peer)
			s.NewKubectlCommand("label", "--overwrite", "pod", s.peer+"-0", "clickhouse.altinity.com/ready=no").ExpectExitCode(0)
			deletePod(s.t, s.Env, s.host, 30)
		}},
		{name: "two members of three", keeper: true, expected: oracle.Quorum, action: stopBoth},
		{name: "member not rejoined", keeper: true, expected: oracle.Quorum, action: func(s scenario) {
			s.Behaviors.EditAll(func(s *testenv.HostBehavior) { s.Keeper.RejoinDelay = time.Hour })
			s.ReplacePod(s.peer)
			deletePod(s.t, s.Env, s.host, 30)
		}},
		{name: "loading host", expected: oracle.StoppedStarting, action: func(s scenario) {
			s.Behaviors.EditAll(blockStart)
			s.ReplacePod(s.host)
			deletePod(s.t, s.Env, s.host, 30)
		}},
		{name: "second restart", expected: oracle.RestartedTwice, action: func(s scenario) {
			deletePod(s.t, s.Env, s.host, 30)
			s.WaitUntil("the restart", func() bool {
				restarts := s.Oracle.Restarts()
				return len(restarts) == 1 && !restarts[0].ReadyTime.IsZero()
			})
			deletePod(s.t, s.Env, s.host, 30)
		}},
		{name: "scale-down", expected: oracle.StatefulSetRemoved, action: func(s scenario) {
			s.NewKubectlCommand("scale", "statefulset", s.host, "--replicas=0").ExpectExitCode(0)
		}},
		{name: "deleted claim", expected: oracle.VolumeModified, action: func(s scenario) {
			s.NewKubectlCommand("delete", "pvc", "data-"+s.host+"-0").ExpectExitCode(0)
		}},
		{name: "label left", expected: oracle.LeftOutOfService, action: func(s scenario) {
			s.NewKubectlCommand("label", "--overwrite", "pod", s.host+"-0", "clickhouse.altinity.com/ready=no").
				ExpectExitCode(0)
		}},
		{name: "OnDelete left", expected: oracle.LeftOnDelete, action: func(s scenario) {
			s.NewKubectlCommand("patch", "statefulset", s.host, "-p",
				`{"spec":{"updateStrategy":{"type":"OnDelete"}}}`).ExpectExitCode(0)
		}},
		{name: "template left", expected: oracle.LeftStaleTemplate, action: func(s scenario) {
			s.Oracle.Allow(oracle.LeftOnDelete)
			s.NewKubectlCommand("patch", "statefulset", s.host, "-p",
				`{"spec":{"updateStrategy":{"type":"OnDelete"},"template":{"metadata":{"labels":{"a":"b"}}}}}`).ExpectExitCode(0)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			env := newEnv(t, testenv.WithoutOracleCheck())
			installation := operator.NewCHI("events", 1, 2)
			if c.keeper {
				installation = operator.NewCHK("keeper", 3)
			}
			env.Install(installation)
			assert.Equal(t, "initial violations", len(env.ListViolations()), 0)
			c.action(scenario{Env: env, t: t, host: installation.Host(0, 0), peer: installation.Host(0, 1)})
			expected := oracle.Violation{Kind: c.expected, Host: installation.Host(0, 0)}
			env.WaitUntil("the violation", func() bool { return slices.Contains(env.ListViolations(), expected) })
			assert.Equal(t, "violations", env.ListViolations(), []oracle.Violation{expected})
		})
	}
}

func TestOracleCountsHostsInFlight(t *testing.T) {
	env := newEnv(t)
	chi := env.Install(operator.NewCHI("events", 3, 2))
	env.Behaviors.EditAll(func(s *testenv.HostBehavior) { s.StartDuration = time.Hour })
	hosts := []string{chi.Host(2, 0), chi.Host(0, 1)}
	for _, host := range hosts {
		deletePod(t, env, host, 120)
	}
	env.WaitUntil("both deletes", func() bool { return env.Oracle.MaxInFlight() == 2 })
	assert.Equal(t, "order", env.Oracle.RestartOrder(), hosts)
	assert.Equal(t, "grace", env.Oracle.Restarts()[0].GracePeriod, 2*time.Minute)
}
