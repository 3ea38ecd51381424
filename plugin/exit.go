package plugin

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// The exit codes.
const (
	exitDone    = 0
	exitError   = 1
	exitUsage   = 2
	exitRefused = 3 // before any change
	exitStopped = 4 // with work remaining
	exitLocked  = 5
)

// incompleteError means that a command other than a rollout ended before its condition was met.
type incompleteError struct{ reason string }

func (e *incompleteError) Error() string { return e.reason }

func getExitCode(err error) int {
	switch {
	case err == nil:
		return exitDone
	case errors.As(err, new(rollout.UsageError)):
		return exitUsage
	case errors.As(err, new(*rollout.RefusedError)):
		return exitRefused
	case errors.As(err, new(*rollout.StoppedError)), errors.As(err, new(*heal.UnresolvedFaultsError)),
		errors.As(err, new(*incompleteError)):
		return exitStopped
	case errors.As(err, new(*record.HeldError)), errors.Is(err, record.ErrLost):
		return exitLocked
	}
	return exitError
}

// reportError prints err, and returns its exit code. No other function maps an error to both.
func (e *environment) reportError(cmd *cobra.Command, err error) int {
	if err == nil {
		return exitDone
	}
	code, out := getExitCode(err), e.ErrOut
	request, isTransportError := errors.AsType[*url.Error](err)
	stopped, isStopped := errors.AsType[*rollout.StoppedError](err)
	switch {
	case code == exitError && errors.Is(err, context.Canceled):
		printLine(out, "interrupted")
	case code == exitError && isTransportError:
		server, _ := url.Parse(request.URL) // the URL of a request that was sent is valid
		printLine(out, "error: cannot reach the cluster at %s: %s; check the kubeconfig and --context",
			server.Host, kube.FormatCause(err))
	case isStopped && stopped.State == record.Paused: // the user asked for it
		printLine(out, "%s", e.addConnectionFlags(err.Error()))
	default:
		printLine(out, "error: %s", e.addConnectionFlags(err.Error()))
	}
	if code == exitUsage && !cmd.Hidden {
		printLine(out, "See '%s --help'.", cmd.CommandPath())
	}
	if hinted, ok := errors.AsType[*hintError](err); ok {
		fmt.Fprintln(out, hinted.hint)
	}
	return code
}
