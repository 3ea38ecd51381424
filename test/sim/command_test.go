package sim

import (
	"encoding/json"
	"errors"
	"flag"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// command is one invocation of `rollout` in a scenario.
type command struct {
	scenario *scenario
	process  *process
	plan     *rollout.Plan // nil if planning failed or there was nothing to do

	firstLine int // the index in the transcript at which the command's output starts
	exited    bool
	err       error
}

// commandDefaults are the kind of each verb, and the flags that precede the test's own.
var commandDefaults = map[string]struct {
	kind  record.Kind
	flags string
}{
	"restart": {record.Restart, "--settle=0s --blocked-timeout=1m"},
	"upgrade": {record.Upgrade, "--settle=0s --soak=0s --blocked-timeout=2m"},
	"undo":    {record.Undo, "--settle=0s --soak=0s --blocked-timeout=2m"},
	"resume":  {},
}

// parseRequest parses "VERB [FLAG...]". The flags have the names and meanings of the plugin's.
func (s *scenario) parseRequest(commandLine string) rollout.Request {
	s.t.Helper()
	verb, arguments, _ := strings.Cut(commandLine, " ")
	defaults, ok := commandDefaults[verb]
	if !ok {
		s.t.Fatalf("unknown verb %q", verb)
	}
	parse := func(request *rollout.Request, settings *record.Settings) {
		assert.NoError(s.t, newFlagSet(request, settings).Parse(strings.Fields(defaults.flags+" "+arguments)))
	}
	request := rollout.Request{Kind: defaults.kind}
	parse(&request, new(record.Settings))
	request.Override = func(settings *record.Settings) { parse(new(rollout.Request), settings) }
	return request
}

func newFlagSet(request *rollout.Request, s *record.Settings) *flag.FlagSet {
	flags := flag.NewFlagSet("rollout", flag.ContinueOnError)
	addList := func(name string, list *[]string) {
		flags.Func(name, "", func(value string) error {
			*list = append(*list, value)
			return nil
		})
	}
	flags.StringVar(&request.Image, "image", "", "")
	addList("shard", &request.Selector.Shards)
	addList("replica", &request.Selector.Replicas)
	addList("host", &request.Selector.Hosts)
	flags.Func("waive", "", func(value string) error {
		waiver, err := safety.ParseWaiver(value)
		s.Waivers = append(s.Waivers, waiver)
		return err
	})
	flags.DurationVar(&s.MinReadyTime, "settle", s.MinReadyTime, "")
	flags.DurationVar(&s.NotReadyTimeout, "not-ready-for", s.NotReadyTimeout, "")
	flags.DurationVar(&s.Soak, "soak", s.Soak, "")
	flags.DurationVar(&s.StopTimeout, "stop-timeout", s.StopTimeout, "")
	flags.DurationVar(&s.BlockedTimeout, "blocked-timeout", s.BlockedTimeout, "")
	flags.DurationVar(&s.Timeout, "timeout", s.Timeout, "")
	flags.TextVar(&s.Until, "until", s.Until, "")
	flags.IntVar(&s.MaxFailures, "max-failures", s.MaxFailures, "")
	flags.StringVar(&s.CheckSQL, "check-sql", s.CheckSQL, "")
	flags.BoolVar(&s.PauseAfterCanary, "pause-after-canary", s.PauseAfterCanary, "")
	flags.BoolVar(&s.NoPrePull, "no-pre-pull", s.NoPrePull, "")
	flags.BoolVar(&s.NoWait, "no-wait", s.NoWait, "")
	flags.BoolVar(&s.ForceDelete, "force-delete", s.ForceDelete, "")
	flags.Func("max-unavailable", "", func(value string) error {
		s.MaxUnavailable = new(intstr.Parse(value))
		return nil
	})
	return flags
}

func (s *scenario) newCommand(commandLine string) *command {
	s.t.Helper()
	s.logf("", userLine, "%s", commandLine)
	if r := s.record.Current; r != nil {
		// The record stores JSON, which omits the settings that apply to one invocation.
		data, err := json.Marshal(r.Settings)
		assert.NoError(s.t, err)
		r.Settings = record.Settings{}
		assert.NoError(s.t, json.Unmarshal(data, &r.Settings))
	}
	c := &command{scenario: s, firstLine: len(s.transcript.lines)}
	c.process = s.newCommandProcess(safety.DefaultPolicy(), func(err error) { c.exited, c.err = true, err })
	return c
}

// planCommand plans commandLine without starting it, as --dry-run does.
func (s *scenario) planCommand(commandLine string) *rollout.Plan {
	s.t.Helper()
	p := s.newCommand(commandLine + " --dry-run").process
	defer p.close()
	plan, err := p.buildPlan(s.parseRequest(commandLine))
	assert.NoError(s.t, err)
	return plan
}

// startCommand plans commandLine and starts its run. The run makes progress once the test waits.
func (s *scenario) startCommand(commandLine string) *command {
	s.t.Helper()
	c, request := s.newCommand(commandLine), s.parseRequest(commandLine)
	c.plan, c.err = c.process.buildPlan(request)
	if c.plan != nil && c.err == nil {
		c.err = rollout.CheckBlockers(c.plan.Findings)
	}
	if c.plan == nil || c.err != nil {
		s.logf("", exitLine, "not started: error=%v", c.err)
		c.process.close()
		c.exited = true
		return c
	}
	c.process.executePlan(request, c.plan)
	return c
}

// startAbort aborts the unfinished rollout, which no live process may be running.
func (s *scenario) startAbort() *command {
	s.t.Helper()
	c := s.newCommand("abort")
	r := s.record.Current.Clone()
	r.State = record.Running
	c.process.startRun(r, nil)
	c.process.run.Abort("by the user")
	return c
}

// startWithBlockedCanary starts commandLine, and returns once the new pod of s0r0 is loading and out of its
// Services. It keeps loading until unblockStartup.
func (s *scenario) startWithBlockedCanary(commandLine string) *command {
	s.t.Helper()
	oldPod := s.hosts[0].pod
	c := s.blockStartup("s0r0").startCommand(commandLine).waitForOutput("s0r0: starting")
	s.waitForPod("s0r0", "to be loading and excluded", func(p *pod) bool { return p != oldPod && p.running && p.excluded })
	return c
}

// signal calls a stop method of the run, such as (*rollout.Run).Interrupt.
func (c *command) signal(name string, stop func(*rollout.Run)) *command {
	c.scenario.logf("", userLine, "%s", name)
	stop(c.process.run)
	c.process.scheduleStep(0)
	return c
}

func (c *command) interrupt() *command { return c.signal("SIGINT", (*rollout.Run).Interrupt) }

func (c *command) pause() *command {
	return c.signal("pause", func(run *rollout.Run) { run.Pause("by the user") })
}

func (c *command) abort() *command {
	return c.signal("abort", func(run *rollout.Run) { run.Abort("by the user") })
}

// kill is SIGKILL. A scenario's next command does not wait for the lease to expire.
func (c *command) kill() { c.process.kill() }

// getOutput returns the Events and the wait reasons since the command started, each as "host: text".
func (c *command) getOutput() string {
	var output strings.Builder
	for _, line := range c.scenario.transcript.lines[c.firstLine:] {
		if line.message != "" {
			output.WriteString(strings.TrimPrefix(line.host+": "+line.message+"\n", ": "))
		}
	}
	return output.String()
}

func (c *command) waitForOutput(pattern string) *command {
	s := c.scenario
	s.t.Helper()
	expression, checkedLineCount := regexp.MustCompile(pattern), 0
	s.waitUntil("output that matches "+pattern, func() bool {
		if checkedLineCount == len(s.transcript.lines) {
			return false
		}
		checkedLineCount = len(s.transcript.lines)
		return expression.MatchString(c.getOutput())
	})
	return c
}

// waitForExit returns the command's error.
func (c *command) waitForExit() error {
	c.scenario.t.Helper()
	c.scenario.waitUntil("the command to exit", func() bool { return c.exited })
	return c.err
}

// assertRunning asserts that the command has not exited.
func (c *command) assertRunning() *command {
	c.scenario.t.Helper()
	if c.exited {
		c.scenario.t.Fatalf("expected a running command, actual: exited with error=%v", c.err)
	}
	return c
}

// assertDone waits for the command and asserts the result of exit code 0.
func (c *command) assertDone() *command {
	c.scenario.t.Helper()
	assert.NoError(c.scenario.t, c.waitForExit())
	return c
}

// assertRefused waits for the command and asserts the error of exit code 3, with a message that matches patterns.
func (c *command) assertRefused(patterns ...string) {
	c.scenario.t.Helper()
	c.assertError[*rollout.RefusedError](patterns)
}

// assertStopped waits for the command and asserts the error of exit code 4, with a message that matches patterns.
func (c *command) assertStopped(patterns ...string) *command {
	c.scenario.t.Helper()
	return c.assertError[*rollout.StoppedError](patterns)
}

func (c *command) assertError[E error](patterns []string) *command {
	t := c.scenario.t
	t.Helper()
	err, ok := errors.AsType[E](c.waitForExit())
	if !ok {
		t.Fatalf("expected an error of type %T, actual: %v", err, c.err)
	}
	assert.Matches(t, c.err.Error(), patterns...)
	return c
}

func (c *command) assertOutput(patterns ...string) {
	c.scenario.t.Helper()
	assert.Matches(c.scenario.t, c.getOutput(), patterns...)
}
