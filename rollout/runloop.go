package rollout

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// stepInterval is how often a Run is stepped when no watch event or task result arrives.
const stepInterval = 50 * time.Millisecond

// ExecutePlan takes the lock, pulls the canary's images, records the plan and runs it.
// beforeStep is called before every step, on the goroutine that owns the Run.
func (s *Session) ExecutePlan(ctx context.Context, plan *Plan, beforeStep func(*Run)) error {
	plannedRunner := s.Record.Runner
	if err := s.Lock(ctx); err != nil {
		return err
	}
	if s.Record.Runner != plannedRunner {
		return newRefusedError("the plan is stale: another run has modified the record; run the command again")
	}
	if plan.StoppedChange != nil {
		return s.runInterimRestart(ctx, plan, beforeStep)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer s.cleanUpPullPods(ctx, plan.Rollout)
	puller, err := s.pullCanaryImages(ctx, plan, beforeStep)
	if err != nil {
		return err
	}
	rollout, verb := plan.Rollout, "resumed"
	rollout.Actors = append(rollout.Actors, s.actor)
	s.auditRun(plan)
	if !plan.Resumed {
		rollout.Started, verb = s.client.Now(), "started"
	}
	message := fmt.Sprintf("%s %d %s by %s: %d of %d hosts to go",
		rollout.Kind, rollout.Number, verb, s.actor, len(plan.Entries), len(rollout.Hosts))
	if waivers := rollout.Settings.WaiverFlags(); len(waivers) > 0 {
		message += ", with " + safety.FormatTruncatedList(waivers)
	}
	if rollout.Kind != record.Restart && !plan.Resumed {
		if err := s.saveChange(ctx, rollout.Number, &plan.content); err != nil {
			return err
		}
	}
	run, err := s.claimRollout(ctx, rollout, plan.content)
	if err != nil {
		return err
	}
	run.UsePuller(puller)
	s.recordEvent(Event{Time: s.client.Now(), Reason: RolloutStarted, Message: message})
	return s.runLoop(ctx, run, beforeStep)
}

// RunRollout claims the record for rollout, and runs it. The lock must be held.
func (s *Session) RunRollout(ctx context.Context, rollout *record.Rollout, beforeStep func(*Run)) error {
	if rollout.State == record.Running {
		rollout.StopReason = record.StopProcessDied
	}
	run, err := s.claimRollout(ctx, rollout, changeContent{})
	if err != nil {
		return err
	}
	return s.runLoop(ctx, run, beforeStep)
}

// RunRepair runs the healer's rollout, which records only its deletes and posts no Event. The lock must be held.
func (s *Session) RunRepair(
	ctx context.Context, rollout *record.Rollout, repair *RepairOptions, beforeStep func(*Run),
) error {
	auditor := s.newRepairAuditor(rollout)
	defer auditor.writes.Wait()
	report := func(e Event) { auditor.handleEvent(ctx, e) }
	return s.runLoop(ctx, NewRun(s.newCluster(), rollout, repair, report), beforeStep)
}

func (s *Session) claimRollout(ctx context.Context, rollout *record.Rollout, content changeContent) (*Run, error) {
	rollout.State = record.Running
	var writer *record.Writer
	err := kube.RetryUntilCanceled(ctx, func() (err error) {
		writer, err = s.store.Claim(ctx, s.runner, rollout)
		return err
	})
	if err != nil {
		return nil, err
	}
	return NewRun(kubeCluster{s.Editor(), s.Observer, writer, content}, rollout, nil, s.recordEvent), nil
}

// runLoop steps a run until it finishes. Canceling ctx interrupts the run, which still needs a few writes.
func (s *Session) runLoop(ctx context.Context, run *Run, beforeStep func(*Run)) error {
	defer s.cleanUpSuppression(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	taskCtx, cancelTasks := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelTasks()
	continuations := make(chan func())
	ticker := time.NewTicker(stepInterval)
	defer ticker.Stop()

	for interrupted := ctx.Done(); ; {
		changed, installation := s.Observer.Changed(), s.Observer.Installation(s.Ref)
		if installation == nil || installation.UID != s.store.UID {
			return observe.NewDeletedError(s.Ref)
		}
		s.applyStopSignals(ctx, run, installation)
		beforeStep(run)
		for _, task := range run.Step(installation) {
			tasks.Go(func() {
				select {
				case continuations <- task(taskCtx):
				case <-taskCtx.Done():
				}
			})
		}
		if run.IsFinished() {
			return run.Err()
		}
		select {
		case continuation := <-continuations:
			continuation()
		case <-interrupted:
			interrupted = nil
			run.Interrupt()
		case <-changed:
		case <-ticker.C:
		}
	}
}
