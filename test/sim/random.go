package sim

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxCommandCount is how many commands a rollout may need before that violates promise 9.
const maxCommandCount = 20

// Options configure Run.
type Options struct {
	Seed uint64
	// DisabledRule is waived in every policy, to show that the oracle detects its absence.
	DisabledRule safety.Rule
	// MaxHostCount limits the size of the fleet, unless it is zero.
	MaxHostCount int
	// Transcript requests Result.Transcript.
	Transcript bool
	// OnSnapshot, if not nil, is called after each event with what each process observes. It must modify neither value.
	OnSnapshot func(*safety.Installation, *record.Record)
}

// Result is the outcome of one seed.
type Result struct {
	HostCount  int
	Outcome    string // done, undone, aborted or refused
	Violations []string
	Transcript string
}

// randomTrial is a simulation with random faults, and a user who repeats a command until the rollout ends.
type randomTrial struct {
	*simulation
	request        rollout.Request
	settings       record.Settings
	expectRefusal  bool
	faultsDisabled bool
	commandCount   int
	outcome        string
}

// Run simulates the fleet, the command and the faults that options.Seed selects.
func Run(options Options) Result {
	t := &randomTrial{simulation: newSimulation(newRandomFleet(options.Seed, options.MaxHostCount))}
	t.disabledRule = options.DisabledRule
	if len(t.hosts) > 12 {
		// The cost of a step grows with the fleet, so a large one handles several events in each step.
		t.stepDelay = min(time.Duration(len(t.hosts))*4*time.Millisecond, 500*time.Millisecond)
	}
	if options.Transcript {
		t.transcript = newTranscript()
	}
	t.chooseRequest()
	t.chooseFaults()
	if t.drawChance(25) {
		t.runHealer(t.newObserver(safety.DefaultPolicy()))
	}
	t.scheduleAfter(t.drawDuration(0, 8*time.Minute), t.runCommand)

	timeout := 12*time.Hour + time.Duration(len(t.hosts))*5*time.Minute
	maxEventCount := 200_000 + 2000*len(t.hosts)
	for t.outcome == "" && len(t.oracle.violations) == 0 {
		t.runNextEvent()
		if options.OnSnapshot != nil {
			for _, o := range t.observers {
				options.OnSnapshot(o.takeSnapshot(), &t.record)
			}
		}
		if t.elapsed > timeout || t.scheduledCount > maxEventCount {
			t.oracle.reportViolation(9, "the rollout has not ended after %s and %d events", t.elapsed, t.scheduledCount)
		}
	}
	result := Result{HostCount: len(t.hosts), Outcome: t.outcome, Violations: t.oracle.violations}
	if options.Transcript {
		t.logf("", userLine, "outcome: %s", t.outcome)
		result.Transcript = t.transcript.String()
	}
	return result
}

func newRandomFleet(seed uint64, maxHostCount int) *fleet {
	random := rand.New(rand.NewPCG(seed, 0))
	c := &clock{random: random, now: epoch}
	f := newFleet(c, c.drawChance(25))
	// Most fleets are small: they expose most bugs, and are cheap to simulate.
	hostCount := 1 + random.IntN(10)
	sizeClass := random.IntN(200)
	switch {
	case f.isKeeper:
		hostCount = 1 + random.IntN(7)
	case sizeClass == 0:
		hostCount = 1 + random.IntN(500)
	case sizeClass < 12:
		hostCount = 1 + random.IntN(60)
	}
	if maxHostCount > 0 {
		hostCount = min(hostCount, maxHostCount)
	}
	f.lacksListenGrant = f.drawChance(20)
	loadsAsync := f.drawChance(50) && !f.isKeeper
	minReplicas := 1 + min(1, random.IntN(5))
	for len(f.hosts) < hostCount {
		replicaCount := min(minReplicas+random.IntN(3), max(hostCount-len(f.hosts), min(minReplicas, hostCount)))
		if f.isKeeper {
			replicaCount = hostCount
		}
		f.addShard(replicaCount, loadsAsync)
	}
	if f.isKeeper {
		f.leader = f.hosts[random.IntN(hostCount)]
	}
	return f
}

// chooseRequest selects the command and its settings, and sometimes a condition that must refuse or halt it.
func (t *randomTrial) chooseRequest() {
	t.settings = record.DefaultSettings()
	t.request = rollout.Request{Kind: record.Restart, Override: func(settings *record.Settings) { *settings = t.settings }}
	isUpgrade := t.drawChance(50)
	if isUpgrade {
		t.request.Kind, t.request.Image = record.Upgrade, upgradedImage
		t.settings.Soak = t.drawDuration(0, 2*time.Minute)
	}
	if t.drawChance(50) {
		t.settings.MaxUnavailable = new(intstr.FromInt32(int32(1 + t.random.IntN(32))))
	}
	t.settings.MaxFailures = t.random.IntN(4) / 2
	t.settings.AllowDowntime = t.drawChance(80)
	t.settings.Policy = t.waiveDisabledRule(t.settings.Policy)
	t.oracle.allowDowntime = t.settings.AllowDowntime
	if t.drawChance(10) {
		t.pdbMaxUnavailable = 1 + t.random.IntN(2)
	}
	variant := t.random.IntN(40)
	switch {
	case variant == 0:
		t.troubleshoot, t.expectRefusal = true, true
	case variant == 1:
		t.operatorStatus, t.expectRefusal = safety.Aborted, !isUpgrade && !t.isKeeper
	case variant == 2 && isUpgrade:
		t.request.Image, t.expectRefusal = olderImage, true
	case variant == 3 && isUpgrade:
		t.request.Image, t.expectRefusal = skewedImage, true
	case variant == 4 && isUpgrade:
		t.willEditAfterPlan = true
	case variant < 8 && isUpgrade:
		t.missingImage = t.request.Image
	case variant < 11 && isUpgrade:
		t.crashingImage = t.request.Image
	}
	t.logf("", userLine, "hosts=%d shards=%d keeper=%t maxUnavailable=%v maxFailures=%d allowDowntime=%t soak=%s",
		len(t.hosts), len(t.shards), t.isKeeper,
		t.settings.MaxUnavailable, t.settings.MaxFailures, t.settings.AllowDowntime, t.settings.Soak)
}

func (t *randomTrial) chooseFaults() {
	t.errorPercent = []int{0, 0, 5, 20}[t.random.IntN(4)]
	t.maxWatchDelay = []time.Duration{20 * time.Millisecond, 300 * time.Millisecond, 5 * time.Second}[t.random.IntN(3)]
	t.remainingKills = []int{0, 0, 1, 3}[t.random.IntN(4)]
	if t.drawChance(25) {
		t.skewNodeClocks()
	}
	if t.drawChance(30) {
		t.scheduleFaults(1+t.random.IntN(2), 0) // before the first command
	}
}

// runCommand runs the user's command, for the first time or again.
func (t *randomTrial) runCommand() {
	if t.locked || t.areWatchesStale() {
		t.scheduleAfter(5*time.Second, t.runCommand)
		return
	}
	t.commandCount++
	if t.commandCount == 1 {
		t.scheduleFaults(t.random.IntN(5), time.Minute+time.Duration(min(len(t.hosts), 30))*8*time.Second)
	} else if t.commandCount > maxCommandCount {
		t.oracle.reportViolation(9, "the rollout has not ended after %d commands", maxCommandCount)
	}
	t.logf("", userLine, "%s", strings.TrimSpace(string(t.request.Kind)+" "+t.request.Image))
	p := t.newCommandProcess(t.settings.Policy, t.handleExit)
	plan, err := p.buildPlan(t.request)
	aborts := plan != nil && plan.Resumed && t.faultsDisabled &&
		(t.drawChance(15) || strings.Contains(t.record.Current.Reason, "abort"))
	if plan != nil && !aborts {
		err = rollout.CheckBlockers(plan.Findings)
	}
	if plan == nil || err != nil {
		t.logf("", exitLine, "not started: error=%v", err)
		p.close()
		t.handleRefusal(err)
		return
	}
	p.executePlan(t.request, plan)
	switch {
	case aborts:
		t.logf("", userLine, "abort")
		p.run.Abort("by the user")
	case !t.faultsDisabled && t.drawChance(15):
		stop := []func(){p.run.Interrupt, func() { p.run.Pause("by the user") }}[t.random.IntN(2)]
		t.scheduleAfter(t.drawDuration(0, time.Minute), stop)
	}
}

// handleRefusal handles a command that started no run. err is nil if there was nothing to do.
func (t *randomTrial) handleRefusal(err error) {
	needsDowntime := func(shard []*host) bool { return len(shard) == 1 || t.isKeeper && len(shard) == 2 }
	switch {
	case err == nil:
		t.outcome = "done"
	case t.expectRefusal || !t.settings.AllowDowntime && slices.ContainsFunc(t.shards, needsDowntime):
		t.outcome = "refused"
	default:
		t.clearAllFaults()
		t.scheduleAfter(t.drawDuration(time.Minute, 5*time.Minute), t.runCommand)
	}
}

func (t *randomTrial) handleExit(err error) {
	r, wasKilled := t.record.Current, errors.Is(err, errKilled)
	switch {
	case err == nil && r.Kind == record.Undo:
		t.outcome = "undone"
	case err == nil || r.State == record.Done: // the latter if it was killed after its last write
		t.outcome = "done"
	case r.State == record.Aborted:
		t.outcome = "aborted"
		if !wasKilled {
			t.oracle.checkNoOverrides(nil)
		}
	default:
		if r.State == record.Halted && !wasKilled {
			if t.request.Kind == record.Upgrade && t.suspended && t.drawChance(30) {
				t.request.Kind, t.request.Image = record.Undo, ""
			}
			t.clearAllFaults()
			t.hasUnplannedEdit = false
			t.publishResourceChange()
		}
		t.scheduleAfter(t.drawDuration(0, 5*time.Minute), t.runCommand)
	}
}
