// Package sim runs the product's planner, scheduler, host state machine and repair selection on virtual time,
// against a simulated fleet. Run simulates a random fleet with random faults; the tests also script scenarios.
// Both are deterministic. An oracle that uses none of the safety rules checks the promises against the actual
// state of the simulated hosts.
package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// simulation is a fleet, its API server, and the record and the lock that the product stores there.
type simulation struct {
	*fleet
	record record.Record
	locked bool

	disabledRule    safety.Rule
	maxStepInterval time.Duration
	stepDelay       time.Duration // from a task result or a watch event to the next step

	errorPercent              int // of API requests
	maxWatchDelay             time.Duration
	apiRecoveryTime           time.Time
	watchRecoveryTime         time.Time
	authorizationRecoveryTime time.Time // every request fails with 403 until then
	brokenWatchCount          int       // watches that are broken while requests succeed
	remainingKills            int       // how many more processes get a random killAtWrite
}

func newSimulation(f *fleet) *simulation {
	s := &simulation{fleet: f, maxStepInterval: 20 * time.Second, maxWatchDelay: 20 * time.Millisecond}
	s.record.Healing.Attempts = make(map[string]record.Attempts)
	return s
}

func (s *simulation) isAPIDown() bool { return s.now.Before(s.apiRecoveryTime) }

func (s *simulation) areWatchesStale() bool {
	return s.now.Before(s.watchRecoveryTime) || s.brokenWatchCount > 0
}

// startAPIOutage fails every request for duration. The watches recover up to 2s later.
func (s *simulation) startAPIOutage(duration time.Duration) {
	s.apiRecoveryTime = s.now.Add(duration)
	recoveryTime := s.apiRecoveryTime.Add(s.drawDuration(0, 2*time.Second))
	if recoveryTime.After(s.watchRecoveryTime) {
		s.watchRecoveryTime = recoveryTime
	}
	for _, o := range s.observers {
		o.onChange()
	}
}

// storeRollout makes a copy of r the current rollout, and moves a different one to the history.
func (s *simulation) storeRollout(r *record.Rollout) {
	if current := s.record.Current; current != nil && current.Number != r.Number {
		s.record.History = slices.Insert(s.record.History, 0, current)
	}
	s.record.Current = r.Clone()
}

// waiveDisabledRule returns policy with a waiver of Options.DisabledRule.
func (s *simulation) waiveDisabledRule(policy safety.Policy) safety.Policy {
	if s.disabledRule != "" {
		policy.Waivers = []safety.Waiver{{Rule: s.disabledRule}}
	}
	return policy
}

// newCommandProcess returns the process of a user's command. Before it calls onExit, it closes its observer and,
// for a nil error, has the oracle check promise 8.
func (s *simulation) newCommandProcess(policy safety.Policy, onExit func(error)) *process {
	p := &process{observer: s.newObserver(policy)}
	p.onExit = func(err error) {
		p.close()
		if err == nil && !p.unrecorded {
			s.oracle.checkSuccessfulExit(s.record.Current)
		}
		onExit(err)
	}
	return p
}

// executePlan starts the run of a plan that was built from request.
func (p *process) executePlan(request rollout.Request, plan *rollout.Plan) {
	if plan.StoppedChange != nil {
		p.executeInterimRestart(plan)
		return
	}
	if !plan.Resumed {
		p.oracle.expectRollout(request.Kind, p.getDesiredImage(request))
	}
	p.startPlan(plan)
}

// executeInterimRestart starts a restart during a stopped change. At its exit, the oracle expects that change again.
func (p *process) executeInterimRestart(plan *rollout.Plan) {
	hasDesiredPod, deleteCounts, onExit := p.oracle.hasDesiredPod, maps.Clone(p.oracle.deleteCounts), p.onExit
	p.oracle.expectRollout(record.Restart, "")
	p.unrecorded = true
	p.onExit = func(err error) {
		p.oracle.hasDesiredPod, p.oracle.deleteCounts = hasDesiredPod, deleteCounts
		onExit(err)
	}
	p.startRun(plan.Rollout, nil)
	p.run.ReserveHosts(plan.StoppedChange)
}
