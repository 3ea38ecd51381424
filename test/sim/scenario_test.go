package sim

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

var rewrite = flag.Bool("rewrite", false, "replace the transcripts in testdata with the actual ones")

// waitTimeout bounds each wait of a scenario, in virtual time.
const waitTimeout = 30 * time.Minute

// scenario is a simulation that a test scripts. It has no randomness, and virtual time advances only inside its
// wait methods, so a test injects a fault or a user action at a condition by waiting for that condition.
// An oracle violation fails the test at once, and so does an override that is left on a host at its end.
type scenario struct {
	*simulation
	t               *testing.T
	allowedExcluded []string
}

func newScenario(t *testing.T, isKeeper bool) *scenario {
	t.Parallel()
	s := &scenario{simulation: newSimulation(newFleet(&clock{now: epoch}, isKeeper)), t: t}
	s.transcript, s.maxStepInterval = newTranscript(), time.Second
	t.Cleanup(func() {
		if !t.Failed() {
			s.oracle.checkNoOverrides(s.allowedExcluded)
			assert.Empty(t, "violations", s.oracle.violations)
		}
		if t.Failed() {
			t.Logf("transcript:\n%s", s.transcript)
		}
		exportTranscript(t, t.Name(), s.transcript.String())
	})
	return s
}

// newCHIScenario marks t as parallel and returns a healthy ClickHouse installation. Its hosts are s0r0, s0r1, ...
func newCHIScenario(t *testing.T, shardCount, replicaCount int) *scenario {
	s := newScenario(t, false)
	for range shardCount {
		s.addShard(replicaCount, false)
	}
	return s
}

// newKeeperScenario marks t as parallel and returns a healthy ensemble. Its members are s0r0, s0r1, ...
func newKeeperScenario(t *testing.T, memberCount int, leader string) *scenario {
	s := newScenario(t, true)
	s.addShard(memberCount, false)
	s.leader = s.hostsByName[leader]
	return s
}

// waitUntil runs events until condition is true.
func (s *scenario) waitUntil(description string, condition func() bool) *scenario {
	s.t.Helper()
	deadline := s.elapsed + waitTimeout
	for !condition() {
		if len(s.queue) == 0 || s.elapsed > deadline {
			s.t.Fatalf("timed out at %s, waiting for %s", s.elapsed, description)
		}
		s.runNextEvent()
		if len(s.oracle.violations) > 0 {
			s.t.Fatalf("while waiting for %s: %s", description, s.oracle.violations[0])
		}
	}
	return s
}

func (s *scenario) advanceTime(duration time.Duration) *scenario {
	s.t.Helper()
	hasElapsed := false
	s.scheduleAfter(duration, func() { hasElapsed = true })
	return s.waitUntil(duration.String(), func() bool { return hasElapsed })
}

func (s *scenario) waitForDeletes(count int) *scenario {
	s.t.Helper()
	return s.waitUntil("more deletes", func() bool { return len(s.oracle.restarts) >= count })
}

func (s *scenario) waitForPod(name, description string, condition func(*pod) bool) *scenario {
	s.t.Helper()
	h := s.hostsByName[name]
	return s.waitUntil(name+" "+description, func() bool { return h.pod != nil && condition(h.pod) })
}

// injectFault logs description and applies edit to each named host.
func (s *scenario) injectFault(description string, edit func(*host), names ...string) *scenario {
	for _, name := range names {
		s.logf(name, faultLine, "%s", description)
		edit(s.hostsByName[name])
		s.publishServerChange(s.hostsByName[name])
	}
	return s
}

// blockStartup keeps the next pods of the named hosts loading until unblockStartup.
func (s *scenario) blockStartup(names ...string) *scenario {
	return s.injectFault("new pods do not finish loading",
		func(h *host) { h.newPodFaults.startupBlocked = true }, names...)
}

func (s *scenario) unblockStartup(names ...string) *scenario {
	return s.injectFault("may finish loading", func(h *host) {
		h.newPodFaults.startupBlocked = false
		if h.pod == nil {
			return
		}
		h.pod.startupBlocked = false
		if h.pod.running && !h.pod.isTerminating() {
			s.finishLoading(h)
		}
	}, names...)
}

// crashNewPods puts the next pods of the named hosts in a crash loop.
func (s *scenario) crashNewPods(names ...string) *scenario {
	return s.injectFault("new pods crash at each start", func(h *host) { h.newPodFaults.crashLoops = true }, names...)
}

// startCrashLoop puts the current pods of the named hosts in a crash loop, and waits for the kubelet's backoff.
func (s *scenario) startCrashLoop(names ...string) *scenario {
	s.t.Helper()
	s.injectFault("its pod crashes at each start", func(h *host) {
		h.pod.crashLoops = true
		s.crashIfRunning(h)
	}, names...)
	for _, name := range names {
		s.waitForPod(name, "to be in backoff", func(p *pod) bool { return p.inBackoff })
	}
	return s
}

// replacePod deletes a host's pod as another client would, and waits for the next one.
func (s *scenario) replacePod(name string) *scenario {
	s.t.Helper()
	oldPod := s.hostsByName[name].pod
	s.injectFault("pod deleted by another client", func(h *host) { s.terminatePod(h, defaultGracePeriod) }, name)
	return s.waitForPod(name, "to have a new pod", func(p *pod) bool { return p != oldPod })
}

// failImagePull replaces a host's pod with one whose image cannot be pulled. Later pods fail in the same way.
func (s *scenario) failImagePull(name string) *scenario {
	s.t.Helper()
	s.injectFault("new pods fail to pull", func(h *host) { h.newPodFaults.failsImagePull = true }, name).replacePod(name)
	return s.waitForPod(name, "to fail to pull", func(p *pod) bool { return p.imagePullFailed })
}

// setReadiness makes the readiness probe of a host's current pod succeed or fail.
func (s *scenario) setReadiness(name string, ready bool) *scenario {
	return s.injectFault("readiness probe changes", func(h *host) {
		h.pod.failsReadinessProbe = !ready
		s.runReadinessProbe(h)
	}, name)
}

// setResourceImage edits the custom resource as another client would.
func (s *scenario) setResourceImage(image string) {
	s.logf("", faultLine, "another client sets the resource's image to %s", image)
	s.image = image
	s.generation++
	s.publishResourceChange()
}

// allowExcluded allows the named hosts to be out of their Services at the end, as a failed host must be.
func (s *scenario) allowExcluded(names ...string) *scenario {
	s.allowedExcluded = append(s.allowedExcluded, names...)
	return s
}

// startHealer runs the healer, with the default policy, until the end of the test.
func (s *scenario) startHealer() *scenario {
	s.runHealer(s.newObserver(safety.DefaultPolicy()))
	return s
}

// resetRestarts empties the list that the restart assertions read.
func (s *scenario) resetRestarts() *scenario {
	s.oracle.restarts = nil
	return s
}

// listHosts returns the names of all hosts except the excluded ones.
func (s *scenario) listHosts(excluded ...string) []string {
	var names []string
	for _, h := range s.hosts {
		if !slices.Contains(excluded, h.name) {
			names = append(names, h.name)
		}
	}
	return names
}

// listRestartedHosts returns the host of each delete by the product, in order.
func (s *scenario) listRestartedHosts() []string {
	var names []string
	for _, restart := range s.oracle.restarts {
		names = append(names, restart.hostName)
	}
	return names
}

// assertRestarted asserts that the named hosts were restarted once each, and no others.
func (s *scenario) assertRestarted(names ...string) *scenario {
	s.t.Helper()
	assert.ElementsMatch(s.t, "restarted hosts", s.listRestartedHosts(), names)
	return s
}

// assertAllRestarted asserts that every host was restarted once, and is in service.
func (s *scenario) assertAllRestarted() *scenario {
	s.t.Helper()
	for _, h := range s.hosts {
		assert.Equal(s.t, h.name+" is in service", h.isInService(), true)
	}
	return s.assertRestarted(s.listHosts()...)
}

func (h *host) isInService() bool {
	return h.pod != nil && h.pod.ready && !h.pod.isTerminating() && !h.pod.excluded
}

// assertRunning asserts that each named host has a Ready pod with image.
func (s *scenario) assertRunning(image string, names ...string) *scenario {
	s.t.Helper()
	for _, name := range names {
		s.waitForPod(name, "to be Ready", func(p *pod) bool { return p.ready })
		assert.Equal(s.t, "image of "+name, s.hostsByName[name].pod.image, image)
	}
	return s
}

// assertOperatorResumed asserts that the operator has completed a reconcile that the product triggered.
func (s *scenario) assertOperatorResumed() *scenario {
	s.t.Helper()
	assert.Equal(s.t, "spec.suspend", s.suspended, false)
	assert.Equal(s.t, "operator status", s.operatorStatus, safety.Completed)
	assert.Matches(s.t, s.taskID, "^kubectl-clickhouse-")
	assert.Equal(s.t, "completed task IDs", s.completedTaskIDs, []string{s.taskID})
	return s
}

// assertTranscript compares the transcript with testdata/name.txt, or writes that file under -rewrite.
func (s *scenario) assertTranscript(name string) {
	s.t.Helper()
	path, actual := filepath.Join("testdata", name+".txt"), s.transcript.String()
	if *rewrite {
		assert.NoError(s.t, os.WriteFile(path, []byte(actual), 0o644))
		return
	}
	expected, err := os.ReadFile(path)
	assert.NoError(s.t, err)
	assert.Equal(s.t, path+", which `go test ./test/sim -run Transcript -rewrite` updates", actual, string(expected))
}
