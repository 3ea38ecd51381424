package node

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// prober holds the schedule and the failure count of one kubelet probe. The probe's handler is not executed: the
// server's state determines the result.
type prober struct {
	spec          *corev1.Probe
	nextProbeTime time.Time
	failureCount  int32
	passing       bool
}

func newProber(spec *corev1.Probe, started time.Time) prober {
	if spec == nil {
		return prober{passing: true}
	}
	return prober{spec: spec, nextProbeTime: started.Add(time.Duration(spec.InitialDelaySeconds) * time.Second)}
}

// recordResult records ok if the probe is due, and reports whether FailureThreshold has been reached.
func (p *prober) recordResult(now time.Time, ok bool) (failed bool) {
	if p.spec == nil || now.Before(p.nextProbeTime) {
		return false
	}
	p.nextProbeTime = now.Add(time.Duration(p.spec.PeriodSeconds) * time.Second)
	if ok {
		p.forceResult(true)
		return false
	}
	p.failureCount++
	if p.failureCount >= p.spec.FailureThreshold {
		p.passing = false
		return true
	}
	return false
}

// forceResult sets the result without waiting for nextProbeTime.
func (p *prober) forceResult(ok bool) {
	if p.spec != nil {
		p.passing, p.failureCount = ok, 0
	}
}

// probes holds the kubelet probes of one run of a container.
type probes struct{ startup, liveness, readiness prober }

func newProbes(c *corev1.Container, started time.Time) probes {
	return probes{
		startup:   newProber(c.StartupProbe, started),
		liveness:  newProber(c.LivenessProbe, started),
		readiness: newProber(c.ReadinessProbe, started),
	}
}

// run evaluates the probes, and returns the name of the probe whose failure kills the container, or "".
func (p *probes) run(now time.Time, state server.State, behavior *server.HostBehavior) (failedProbe string) {
	alive := state != server.Loading && state != server.Down && !behavior.FailLivenessProbe
	if !p.startup.passing {
		if alive && !behavior.ExactProbes {
			p.startup.forceResult(true)
		} else if p.startup.recordResult(now, alive) {
			return "startup"
		}
		if !p.startup.passing {
			return ""
		}
	}

	flapping := behavior.ReadinessFlapInterval > 0 && now.UnixNano()/int64(behavior.ReadinessFlapInterval)%2 == 0
	readinessFails := behavior.FailReadinessProbe || behavior.FailLivenessProbe || flapping
	ready := state == server.Serving && !readinessFails
	// A success or an injected failure takes effect immediately, to keep tests short. Any other failure must reach
	// FailureThreshold, so a stopping server and a Keeper without quorum stay Ready until then.
	if !behavior.ExactProbes && (ready || readinessFails) {
		p.readiness.forceResult(ready)
	} else {
		p.readiness.recordResult(now, ready)
	}
	if p.liveness.recordResult(now, alive) {
		return "liveness"
	}
	return ""
}
