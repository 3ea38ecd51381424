package heal_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

type serverState struct {
	ready, responds bool
	loadJobCount    int
	role            safety.Role
	changes         []safetytest.Change // applied after each successful probe
}

// serverBehavior returns the state of a server at a container age.
type serverBehavior func(age time.Duration) serverState

var (
	healthy            = behaveAlways(serverState{ready: true, responds: true})
	notReady           = behaveAlways(serverState{responds: true})
	unresponsive       = behaveAlways(serverState{})
	readyAndLoading    = behaveAlways(serverState{ready: true, responds: true, loadJobCount: 9})
	readyNoResponse    = behaveAlways(serverState{ready: true})
	notReadyAndLoading = behaveAlways(serverState{responds: true, loadJobCount: 9})
)

func behaveAlways(state serverState) serverBehavior {
	return func(time.Duration) serverState { return state }
}

// behaveUntil returns the state of before up to endAge, and the state of after from then on.
func behaveUntil(endAge time.Duration, before, after serverBehavior) serverBehavior {
	return func(age time.Duration) serverState {
		if age < endAge {
			return before(age)
		}
		return after(age)
	}
}

// fixture runs the healer's diagnosis on virtual time, with the product's health rules and attempt counts.
type fixture struct {
	*safetytest.Builder
	t               *testing.T
	record          record.Record
	startTime       time.Time
	behaviorByHost  map[string]serverBehavior // of the current pod
	nextBehavior    serverBehavior            // of every pod that a restart creates
	hasStartupProbe bool

	repairs []string // each with the elapsed time at which it was due
	causes  []string // of the skipped repairs that `heal --watch` reports, without duplicates
}

// newFixture returns a CHI of healthy hosts, named SHARD-REPLICA.
func newFixture(t *testing.T, shardCount, replicaCount int) *fixture {
	return newFixtureOfKind(t, safety.CHI, slices.Repeat([]int{replicaCount}, shardCount)...)
}

func newFixtureOfKind(t *testing.T, kind safety.Kind, shardSizes ...int) *fixture {
	builder := safetytest.New(safetytest.Options{
		Ref: safety.Ref{Kind: kind, Name: "events"}, ShardSizes: shardSizes,
		HostName: func(shardIndex, replicaIndex int) string { return fmt.Sprintf("%d-%d", shardIndex, replicaIndex) },
	})
	f := &fixture{
		Builder: builder, t: t, startTime: builder.Installation.Now,
		behaviorByHost: make(map[string]serverBehavior), nextBehavior: behaveUntil(10*time.Second, unresponsive, healthy),
	}
	f.record.Healing.Attempts = make(map[string]record.Attempts)
	for _, h := range f.Installation.Hosts() {
		f.behaviorByHost[h.Name] = healthy
	}
	return f
}

func (f *fixture) startPod(hostName string, behavior serverBehavior) {
	f.With(hostName, safetytest.StartNewPod)
	f.behaviorByHost[hostName] = behavior
}

// setBehavior changes the behavior of the hosts' current pods. Its age counts from now.
func (f *fixture) setBehavior(behavior serverBehavior, hostNames ...string) {
	for _, name := range hostNames {
		offset := f.Installation.Now.Sub(f.Host(name).Pod.ServerContainer.StartedAt)
		f.behaviorByHost[name] = func(age time.Duration) serverState { return behavior(age - offset) }
	}
}

func (f *fixture) startReconcile(taskID string) {
	operator := &f.Installation.Operator
	operator.Status, operator.LastProgressTime, operator.TaskID = safety.InProgress, f.Installation.Now, taskID
}

func (f *fixture) abortReconcile(message string) {
	f.Installation.Operator.Status, f.Installation.Operator.Error = safety.Aborted, message
}

func (f *fixture) setSilence(subject string, duration time.Duration) {
	f.record.Healing.Silences = map[string]record.Silence{
		subject: {Host: subject, EndTime: f.Installation.Now.Add(duration)},
	}
}

// restartHealer discards all of the healer's state except the record.
func (f *fixture) restartHealer() {
	f.WithAll(func(h *safety.Host, _ time.Time) { h.History = safety.HealthHistory{} })
}

// advanceTime diagnoses once a second, and applies every due repair.
func (f *fixture) advanceTime(duration time.Duration) {
	for range duration / time.Second {
		diagnosis := f.diagnose()
		for _, skipped := range diagnosis.SkippedRepairs {
			if !skipped.IsRecent && !slices.Contains(f.causes, skipped.Cause) {
				f.causes = append(f.causes, skipped.Cause)
			}
		}
		for _, repair := range diagnosis.Repairs {
			f.applyRepair(repair)
		}
		f.Installation.Now = f.Installation.Now.Add(time.Second)
	}
}

func (f *fixture) observeHost(h *safety.Host, now time.Time) {
	if h.Pod == nil {
		return
	}
	container := &h.Pod.ServerContainer
	state := f.behaviorByHost[h.Name](now.Sub(container.StartedAt))
	if !state.ready {
		safetytest.MarkNotReady(h, now)
	} else if !h.Pod.Ready {
		safetytest.MarkReady(h, now)
	}
	if !state.responds {
		safetytest.ClosePort(h, now)
		return
	}
	container.StartupProbePassed = f.hasStartupProbe
	safetytest.SetLoadJobs(state.loadJobCount)(h, now)
	if state.loadJobCount == 0 {
		safetytest.SetTables("events")(h, now)
	}
	safetytest.SetRole(state.role)(h, now)
	for _, change := range state.changes {
		change(h, now)
	}
}

// applyRepair counts an attempt. Only a Restart has an effect on its host.
func (f *fixture) applyRepair(repair heal.Repair) {
	f.repairs = append(f.repairs, fmt.Sprint(formatRepair(repair), " at ", f.Installation.Now.Sub(f.startTime)))
	maps.Copy(f.record.Healing.Attempts, heal.CountAttempts(f.Installation, f.record.Healing, repair))
	if repair.Action == heal.Restart {
		f.startPod(repair.Host, f.nextBehavior)
	}
}

func formatRepair(repair heal.Repair) string {
	return strings.TrimSpace(string(repair.Action) + " " + repair.Host)
}

func (f *fixture) assertRepairs(expectedRepairs []string, expectedCauses ...string) {
	f.t.Helper()
	assert.Equal(f.t, "repairs", f.repairs, expectedRepairs)
	assert.Equal(f.t, "causes of skipped repairs", f.causes, expectedCauses)
}
