package plugin

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	maxLogErrors = 5
	// evidenceTimeout limits the reads of Events and logs, which never end if the host's node is unreachable.
	evidenceTimeout = 10 * time.Second
)

type describeOptions struct {
	*environment
	settings settingFlags
	access   observe.Access
	output   outputFlags
}

// hostEvidence is what describe reads in addition to the snapshot.
type hostEvidence struct {
	events                    []observe.HostEvent
	logErrors, previousErrors []string
	fetchesStopped            bool

	eventsErr, logErr, previousLogErr, fetchesErr error
}

func newDescribeCommand(env *environment) *cobra.Command {
	o := &describeOptions{environment: env}
	cmd := &cobra.Command{
		Use:   "describe HOST",
		Short: "Show one host's state, the cause of a fault, and the fix",
		Long: `Show one host's state, the cause of any fault and its fix, the rules that block its restart, its
tables, its Events and the last errors in its log. HOST is the name of a host or of its pod.
Only the host's own shard and ensemble are probed.`,
		Example:           "  kubectl clickhouse describe chi-events-main-0-1-0",
		ValidArgsFunction: env.completeHost,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	o.settings.addRuleFlags(cmd)
	addAccessFlags(cmd, &o.access)
	o.output.addFlags(cmd)
	return cmd
}

func (o *describeOptions) run(ctx context.Context, args []string) error {
	name, ok := parseHost(args)
	if !ok {
		return rollout.NewUsageError("expected one HOST: the name of a host or of its pod; `status -o wide` lists them")
	}
	if err := o.output.complete(); err != nil {
		return err
	}
	s, err := o.resolveScope(ctx, nil, false)
	if err != nil {
		return err
	}
	opts := o.settings.newObserverOptions(o.access)
	opts.IncludeRuleInputs = true
	observer, err := o.startObserver(ctx, s, opts)
	if err != nil {
		return err
	}
	defer observer.Close()
	installation, h := findHost(observer.Snapshot(), name)
	if h == nil {
		return newHostNotFoundError(observer.Snapshot(), s.namespace, name)
	}
	s.target = installation.Ref
	if !h.IsReplica { // only an observer with a Keeper as its target finds the clients in other namespaces
		opts.Namespace, opts.Target = s.namespace, s.target
		observer, err = observe.Start(ctx, s.client, opts)
		if err != nil {
			return err
		}
		defer observer.Close()
	}
	report, err := o.describeHost(ctx, s, observer, h, opts.Policy)
	if err != nil {
		return err
	}
	if o.output.printer != nil {
		return o.output.printReport(o.Out, report)
	}
	report.printText(o.Out)
	return nil
}

func newHostNotFoundError(snapshot *safety.Snapshot, namespace, name string) error {
	for _, installation := range snapshot.Installations {
		if installation.Name == name {
			return rollout.NewUsageError("%s is an installation; describe takes one of its hosts: %s",
				installation.Ref, safety.FormatTruncatedList(rollout.ListSelectorValues(installation, "host")))
		}
	}
	return fmt.Errorf("no host or pod %q in namespace %s; check -n, or run `kubectl clickhouse status -A -o wide`",
		name, namespace)
}

// describeHost probes the groups of h while it reads the evidence.
func (o *describeOptions) describeHost(
	ctx context.Context, s scope, observer *observe.Observer, h *safety.Host, policy safety.Policy,
) (*describeReport, error) {
	var (
		evidence hostEvidence
		reads    sync.WaitGroup
	)
	readCtx, cancel := context.WithTimeout(ctx, evidenceTimeout)
	defer cancel()
	evidence.startReads(readCtx, &reads, s, h)
	installation, err := observer.ProbeShard(ctx, s.target, h.Name)
	reads.Wait()
	if err != nil {
		return nil, err
	}
	request := safety.Plan{Policy: policy}.NewRequest(installation, h.Name, nil)
	if request.Host == nil {
		return nil, fmt.Errorf("%s no longer has a host %s", s.target, h.Name)
	}
	if len(request.Host.ReplicaStatuses()) > 0 {
		server, err := observer.ConnectToServer(ctx, s.target, request.Host)
		if err == nil {
			evidence.fetchesStopped, err = server.AreFetchesStopped(ctx)
		}
		evidence.fetchesErr = err
	}
	return newDescribeReport(request, &evidence, o.addConnectionFlags), nil
}

func (e *hostEvidence) startReads(ctx context.Context, reads *sync.WaitGroup, s scope, h *safety.Host) {
	reads.Go(func() { e.events, e.eventsErr = observe.ListHostEvents(ctx, s.client, s.target, h.Name) })
	if h.Pod == nil || !h.Pod.HasServerStarted() || h.Node.Unreachable {
		return
	}
	// While a container is not running, the kubelet returns the log of its last run.
	current := probe.Log{Client: s.client, Namespace: s.target.Namespace, Pod: h.Pod}
	reads.Go(func() { e.logErrors, e.logErr = current.ReadErrors(ctx, maxLogErrors) })
	if h.HasRestartedRecently(s.client.Now()) {
		previous := current
		previous.Previous = true
		reads.Go(func() { e.previousErrors, e.previousLogErr = previous.ReadErrors(ctx, maxLogErrors) })
	}
}

// summarize returns the part of the evidence that the diagnosis of h uses.
func (e *hostEvidence) summarize(h *safety.Host) safety.Evidence {
	summary := safety.Evidence{ExitErrors: e.logErrors, FetchesStopped: e.fetchesStopped}
	if h.Pod == nil {
		return summary
	}
	container := h.Pod.ServerContainer
	if container.Running {
		summary.ExitErrors = e.previousErrors
	}
	for _, event := range e.events {
		// The kubelet posts the Event when it sends SIGTERM, up to one grace period before the exit.
		isLastExit := !container.Running || container.StartedAt.Sub(event.Time) < h.Pod.GracePeriod+time.Minute
		if event.Reason == "Killing" && event.ObjectUID == h.Pod.UID && isLastExit &&
			strings.HasPrefix(event.Message, "Container "+container.Name+" failed") {
			summary.KillMessage = event.Message
			break
		}
	}
	return summary
}

// listWarnings returns a message for each read that failed.
func (e *hostEvidence) listWarnings() []string {
	var warnings []string
	for _, read := range []struct {
		subject string
		err     error
	}{
		{"its Events", e.eventsErr},
		{"its log", e.logErr},
		{"its previous log", e.previousLogErr},
		{"its replication queue", e.fetchesErr},
	} {
		switch {
		case apierrors.IsForbidden(read.err):
			warnings = append(warnings, "you may not read "+read.subject+"; the role kubectl-clickhouse-on-call may")
		case read.err != nil:
			warnings = append(warnings, read.subject+" could not be read: "+kube.FormatCause(read.err))
		}
	}
	return warnings
}
