package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// environment is the state that all commands share. The kubeconfig is not read before resolveScope.
type environment struct {
	genericiooptions.IOStreams
	config          *genericclioptions.ConfigFlags
	args            []string // the command line, without the program name
	connectionFlags []string // see formatConnectionFlags
	verbosity       int
	rolloutStarted  bool
}

// scope is the set of installations that a command applies to.
type scope struct {
	client    *kube.Client
	namespace string       // empty for all namespaces
	target    safety.Ref   // zero for every installation in namespace
	targets   []safety.Ref // if not nil, only these installations; see resolveFleet
}

// resolveScope connects to the cluster and resolves the TARGET in args, if there is one.
func (e *environment) resolveScope(ctx context.Context, args []string, allNamespaces bool) (scope, error) {
	kind, name, err := parseTarget(args)
	if err != nil {
		return scope{}, err
	}
	if allNamespaces && name != "" {
		return scope{}, rollout.NewUsageError("a TARGET cannot be combined with -A; use -n")
	}
	config, err := e.config.ToRESTConfig()
	if err != nil {
		return scope{}, fmt.Errorf("reading the kubeconfig: %s", redactURLs(err.Error()))
	}
	if e.verbosity > 0 {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return requestLogger{next, e.ErrOut} })
	}
	var s scope
	s.client, err = kube.New(config)
	if err != nil {
		return s, errors.New(redactURLs(err.Error()))
	}
	if err := s.client.RunCredentialPlugin(ctx); err != nil || allNamespaces {
		return s, err
	}
	s.namespace, _, err = e.config.ToRawKubeConfigLoader().Namespace()
	if err != nil || name == "" {
		return s, err
	}
	s.target, err = observe.FindInstallation(ctx, s.client, s.namespace, kind, name)
	return s, err
}

// parseTarget parses NAME, KIND/NAME or KIND NAME, as kubectl does.
func parseTarget(args []string) (safety.Kind, string, error) {
	if len(args) == 0 {
		return "", "", nil
	}
	word, name, qualified := strings.Cut(strings.Join(args, "/"), "/")
	kind, known := altinity.ParseKind(word)
	switch {
	case !qualified && word != "":
		return "", word, nil
	case !known || name == "" || strings.Contains(name, "/"):
		return "", "", rollout.NewUsageError(
			"%q is not a TARGET: expected NAME, chi/NAME or chk/NAME", strings.Join(args, " "))
	}
	return kind, name, nil
}

func requireTarget(cmd *cobra.Command, args []string) error {
	if len(args) > 1 && cmd.HasSubCommands() {
		if _, known := altinity.ParseKind(args[0]); !known {
			return rejectUnknownCommand(cmd, args)
		}
	}
	if len(args) == 0 {
		return rollout.NewUsageError("TARGET is required: NAME, chi/NAME or chk/NAME")
	}
	return nil
}

// describeContext returns the kubeconfig context's name, with any --server or --cluster override.
func (e *environment) describeContext() string {
	raw, _ := e.config.ToRawKubeConfigLoader().RawConfig() // resolveScope has reported any error
	name := cmp.Or(*e.config.Context, raw.CurrentContext)
	override := cmp.Or(removeUserInfo(*e.config.APIServer), *e.config.ClusterName)
	if name != "" && override != "" {
		return name + " redirected to " + override
	}
	return cmp.Or(name, override, "in-cluster")
}

// startObserver starts an observer on s, and prints its warnings.
func (e *environment) startObserver(ctx context.Context, s scope, opts observe.Options) (*observe.Observer, error) {
	opts.Namespace, opts.Target, opts.Targets = s.namespace, s.target, s.targets
	observer, err := observe.Start(ctx, s.client, opts)
	if err != nil {
		return nil, err
	}
	for _, warning := range observer.Snapshot().Warnings {
		printLine(e.ErrOut, "warning: %s", warning)
	}
	return observer, nil
}

func (s scope) newRecordStore() record.Store { return record.Store{Client: s.client, Ref: s.target} }

func (s scope) describeEmptyResult() string {
	if s.namespace == "" {
		return "No installations found."
	}
	return "No installations found in namespace " + s.namespace + "."
}

// unwrapStream returns the stream that an asyncWriter writes to, or any other stream unchanged.
func unwrapStream(stream any) any {
	if w, ok := stream.(*asyncWriter); ok {
		return w.out
	}
	return stream
}

// getTerminalFD returns the file descriptor of stream, and whether it is a terminal.
func getTerminalFD(stream any) (int, bool) {
	file, ok := unwrapStream(stream).(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}
