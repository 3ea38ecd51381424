package plugin

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// withFailureHint is withResumeHint for a rollout that this process has run. If a host has failed, resuming alone
// would repeat the failure, so the hint begins with that host's last error and the other ways to continue.
func (e *environment) withFailureHint(
	ctx context.Context, err error, s scope, installation *safety.Installation, r *record.Rollout,
) error {
	err = e.withResumeHint(err, s.target)
	hinted, isResumable := errors.AsType[*hintError](err)
	stopped, _ := errors.AsType[*rollout.StoppedError](err)
	index := slices.IndexFunc(r.Hosts, func(h record.Host) bool { return h.Phase == record.Failed || h.Reverted })
	if !isResumable || stopped.State != record.Halted || index < 0 || installation == nil {
		return err
	}
	var lines []string
	addCommand := func(purpose, format string, args ...any) {
		lines = append(lines, purpose+": "+strings.Trim(e.addConnectionFlags(s.target.FormatCommand(format, args...)), "`"))
	}
	failed := r.Hosts[index]
	if _, h := installation.FindHost(failed.Name); h != nil && !failed.Reverted {
		if logError := readExitError(ctx, s, h); logError != "" {
			lines = append(lines, "Last error in its log: "+escapeControlChars(logError))
		}
		addCommand("For the cause", "describe %s", h.Name)
	}
	if slices.ContainsFunc(r.Changes, changesServerImage) {
		addCommand("To correct the image", "rollout %s --image IMAGE", s.target)
	}
	if r.Kind == record.Upgrade {
		addCommand("To go back", "rollout undo %s", s.target)
	}
	return &hintError{hinted.error, strings.Join(append(lines, hinted.hint), "\n")}
}

func changesServerImage(change record.Change) bool {
	return safety.GetServerImage(change.From) != safety.GetServerImage(change.To)
}

// readExitError returns the error with which the server of h last exited. It returns "" if there is none, or if the
// log may not be read.
func readExitError(ctx context.Context, s scope, h *safety.Host) string {
	if h.Pod == nil || h.Pod.ServerContainer.LastExit == nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, evidenceTimeout)
	defer cancel()
	log := probe.Log{Client: s.client, Namespace: s.target.Namespace, Pod: h.Pod, Previous: h.Pod.ServerContainer.Running}
	lines, _ := log.ReadErrors(ctx, maxLogErrors)
	return safety.SelectExitError(lines)
}
