// Package tui is the live view of shards, ensembles and rollouts. It evaluates nothing itself: states and rule
// results come from package safety, and its actions run in sessions of package rollout.
//
// A frameSource (frame.go) sends frames to the model (model.go), which renders them (screen.go).
// Each action (action.go) runs on its own goroutine.
package tui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// Options configures the view and its actions.
type Options struct {
	Client   *kube.Client
	Context  string // the description of the kubeconfig context, for the header and the prompts
	Observe  observe.Options
	ReadOnly bool

	// Override applies the user's flags to the settings of a restart or a resume.
	Override func(*record.Settings)
	// PrintPlan prints a plan in the format of the commands.
	PrintPlan func(io.Writer, *rollout.Session, *rollout.Plan) error
	// AddResumeHint adds the resume command to the error of a run that quitting interrupted.
	AddResumeHint func(error, safety.Ref) error
	// CompleteFix adds the user's connection flags to the commands in a fix.
	CompleteFix func(string) string

	// In and Out are the terminal.
	In  io.Reader
	Out io.Writer
}

// Run shows the view until the user quits or ctx is canceled. It then interrupts the running actions, and returns
// their errors.
func Run(ctx context.Context, opts Options) error {
	opts.Observe.Watch, opts.Observe.IncludeRuleInputs = true, true
	observer, err := observe.Start(ctx, opts.Client, opts.Observe)
	if err != nil {
		return err
	}
	defer observer.Close()

	restoreStderr, err := captureStderr()
	if err != nil {
		return err
	}
	viewCtx, closeView := context.WithCancel(ctx)
	source := newFrameSource(opts.Client, observer)
	m := newModel(viewCtx, opts, source.buildFrame())
	program := newProgram(m)
	m.send = program.Send
	// Unlike program.Quit, Send also takes effect if ctx is canceled before program.Run starts.
	context.AfterFunc(viewCtx, func() { program.Send(tea.Quit()) })
	go source.run(viewCtx, program.Send)

	_, err = program.Run()
	signal.Ignore(syscall.SIGHUP) // closing the terminal must not cut the cleanup short
	restoreStderr()
	closeView()
	if ctx.Err() != nil {
		err = nil // after a hangup, terminal I/O is expected to fail
	}
	if ctx.Err() != nil || err != nil {
		ctx = context.WithoutCancel(ctx) // the user did not quit, so only a second signal skips the cleanup
	}
	return errors.Join(err, waitForActions(ctx, opts, m.actions))
}

func newProgram(m *model) *tea.Program {
	// The caller handles signals, so that they have the same effect in every command.
	options := []tea.ProgramOption{tea.WithInput(m.opts.In), tea.WithOutput(m.opts.Out), tea.WithoutSignalHandler()}
	// Any non-empty NO_COLOR disables styles, but Bubble Tea detects only values that parse as true.
	if os.Getenv("NO_COLOR") != "" {
		options = append(options, tea.WithColorProfile(colorprofile.NoTTY))
	}
	return tea.NewProgram(m, options...)
}

// waitForActions waits until the interrupted actions have cleaned up, or ctx is canceled.
func waitForActions(ctx context.Context, opts Options, actions []*action) error {
	var errs []error
	for _, a := range actions {
		if a.confirmed {
			fmt.Fprintf(opts.Out, "%s: interrupted, cleaning up; Ctrl-C exits at once\n", text.EscapeControlChars(a.title))
		}
		select {
		case <-a.done:
		case <-ctx.Done():
			stopped := &rollout.StoppedError{State: record.Paused, Reason: "exited before the cleanup finished"}
			return opts.AddResumeHint(stopped, a.ref)
		}
		if a.confirmed && a.err != nil {
			errs = append(errs, opts.AddResumeHint(a.err, a.ref))
		}
	}
	return errors.Join(errs...)
}
