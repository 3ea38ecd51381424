package sim

import (
	"context"
	"errors"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// leaseDuration is how long the lock of a killed process stays held.
const leaseDuration = 15 * time.Second

var errKilled = errors.New("killed")

// process executes one rollout.Run under the lock, until the run finishes or the process is killed.
type process struct {
	*observer
	isHealer    bool
	unrecorded  bool // a repair, whose progress is not saved
	killAtWrite int  // the writeCount at which the process is killed; zero for never
	onExit      func(error)

	run             *rollout.Run
	progressLog     progressLog
	exited          bool
	hasJustRead     bool // the latest task read one shard uncached
	writeCount      int
	activeTaskCount int
	lastResultTime  time.Time // of the latest task
	lastChangeTime  time.Time // of the latest write to a pod or a StatefulSet
	nextStepTime    time.Time
	lastActiveTime  time.Time // of the latest step with an active task or a wait reason
}

// startRun takes the lock, records r and schedules the first step. repair is nil for a rollout.
func (p *process) startRun(r *record.Rollout, repair *rollout.RepairOptions) {
	p.locked = true
	p.lastResultTime, p.lastChangeTime, p.lastActiveTime = p.now, p.now, p.now
	if p.remainingKills > 0 {
		p.remainingKills--
		p.killAtWrite = 1 + p.random.IntN(6*len(p.hosts)+4)
	}
	if !p.unrecorded {
		p.storeRollout(r)
	}
	p.scheduleRun(rollout.NewRun(p, r, repair, p.logEvent))
}

func (p *process) scheduleRun(run *rollout.Run) {
	p.run = run
	p.onChange = func() { p.scheduleStep(p.stepDelay) }
	p.scheduleStep(0)
}

func (p *process) logEvent(e rollout.Event) {
	p.logMessage(e.Host, eventLine, string(e.Reason), e.Message)
}

// scheduleStep runs a step after delay, unless an earlier step is scheduled.
func (p *process) scheduleStep(delay time.Duration) {
	stepTime := p.now.Add(delay)
	if p.exited || !p.nextStepTime.IsZero() && !p.nextStepTime.After(stepTime) {
		return
	}
	p.nextStepTime = stepTime
	p.scheduleAfter(delay, func() {
		if !p.exited && p.nextStepTime.Equal(stepTime) {
			p.nextStepTime = time.Time{}
			p.runStep()
		}
	})
}

func (p *process) runStep() {
	followsRead := p.hasJustRead
	p.hasJustRead = false
	tasks := p.run.Step(p.takeSnapshot())
	p.progressLog.logChanges(p.fleet, p.run)
	for _, task := range tasks {
		p.activeTaskCount++
		if followsRead {
			p.runTask(task)
		} else {
			p.scheduleAfter(p.drawDuration(time.Millisecond, 150*time.Millisecond), func() { p.runTask(task) })
		}
	}
	if p.exited {
		return
	}
	if p.run.IsFinished() {
		p.logf("", exitLine, "error=%v", p.run.Err())
		p.exited, p.locked = true, false
		p.onExit(p.run.Err())
		return
	}
	if p.activeTaskCount > 0 || len(p.run.Waits()) > 0 {
		p.lastActiveTime = p.now
	} else if p.now.Sub(p.lastActiveTime) > time.Minute {
		p.oracle.reportViolation(9, "the run has had no task and no wait reason for a minute")
	}
	p.scheduleStep(p.getStepInterval())
}

// getStepInterval returns the delay until the next step that no task result or watch event causes. The product's
// is fixed. Here it grows while no task completes and, in a random trial, while the run only polls; otherwise
// waits of several minutes would be most of the cost of a seed.
func (p *process) getStepInterval() time.Duration {
	interval := p.now.Sub(p.lastResultTime) / 2
	if p.random != nil {
		interval = max(interval, p.now.Sub(p.lastChangeTime)/4)
	}
	return min(max(interval, 250*time.Millisecond), p.maxStepInterval)
}

// runTask runs task, and its continuation after a response latency. An uncached read and the write that it allows
// happen at the same instant, because no client can prevent a fault between the two.
func (p *process) runTask(task rollout.Task) {
	if p.exited {
		return
	}
	continuation := task(context.Background())
	finish := func() {
		p.activeTaskCount--
		p.lastResultTime = p.now
		continuation()
	}
	if p.hasJustRead {
		finish()
		p.runStep()
		return
	}
	p.scheduleAfter(p.drawDuration(time.Millisecond, 50*time.Millisecond), func() {
		if !p.exited {
			finish()
			p.scheduleStep(p.stepDelay)
		}
	})
}

// kill is SIGKILL. The lock is released, and onExit is called, when the lease expires.
func (p *process) kill() {
	p.logf("", exitLine, "killed")
	p.exited = true
	p.scheduleAfter(leaseDuration, func() {
		p.locked = false
		p.onExit(errKilled)
	})
}
