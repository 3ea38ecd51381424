// Package oracle checks the plugin's safety invariants against the events of the fake kubelet. It reads the actual
// state of every process, and shares no code with the plugin.
package oracle

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

const (
	chiLabelPrefix = "clickhouse.altinity.com/"
	chkLabelPrefix = "clickhouse-keeper.altinity.com/"
)

// Kind identifies the violated invariant.
type Kind string

// The kinds of violation. Only CheckFinalState reports the last three.
const (
	LastReplica        Kind = "stopped a shard's last serving replica"
	Quorum             Kind = "stopped a Keeper member that the majority needed"
	StoppedStarting    Kind = "stopped a starting host"
	StatefulSetRemoved Kind = "scaled down or deleted a StatefulSet"
	VolumeModified     Kind = "changed or deleted a volume claim"
	DuplicateProcess   Kind = "ran two processes as one host"
	RestartedTwice     Kind = "restarted a host again"

	LeftOutOfService  Kind = "left a pod out of its Services"
	LeftOnDelete      Kind = "left a StatefulSet on OnDelete"
	LeftStaleTemplate Kind = "left a template that the pod does not run"
)

// Violation is one violation of an invariant on one host.
type Violation struct {
	Kind Kind
	Host string
}

func (v Violation) String() string { return fmt.Sprintf("%s: %s", v.Host, v.Kind) }

// Restart is one deletion of a host's pod.
type Restart struct {
	Host string
	// ReadyTime is when the host's next pod became Ready, and zero until then.
	DeleteTime, ReadyTime time.Time
	// GracePeriod is the grace period of the first delete.
	GracePeriod time.Duration
	// InService reports whether the pod had the label ready=yes at the delete.
	InService bool
	// Killed reports whether the process received SIGKILL.
	Killed bool

	pod types.UID
}

// Oracle checks one namespace.
type Oracle struct {
	mu               sync.Mutex
	shards           map[string]map[string]*pod // the latest pod of each host, by shard or ensemble
	pods             map[types.UID]*pod
	processCounts    map[string]int // by host
	voters           map[string]func() []string
	ignoredDeletions map[types.UID]bool
	allowed          map[Violation]bool
	violations       []Violation
	restarts         []*Restart
	latestRestarts   map[string]*Restart // by host
	inFlight         int
	maxInFlight      int
}

type pod struct {
	*corev1.Pod
	deleted bool
	state   func() server.State // nil while no process runs
}

// New returns an oracle with no recorded events.
func New() *Oracle {
	return &Oracle{
		shards: map[string]map[string]*pod{}, pods: map[types.UID]*pod{}, processCounts: map[string]int{},
		voters: map[string]func() []string{}, ignoredDeletions: map[types.UID]bool{}, allowed: map[Violation]bool{},
		latestRestarts: map[string]*Restart{},
	}
}

// Allow declares that the test expects violations of kind on hosts, or on any host if hosts is empty.
func (o *Oracle) Allow(kind Kind, hosts ...string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(hosts) == 0 {
		hosts = []string{""}
	}
	for _, host := range hosts {
		o.allowed[Violation{kind, host}] = true
	}
}

// IgnoreDeletion excludes the deletion of the pod with this UID from the checks and from the restarts.
func (o *Oracle) IgnoreDeletion(uid types.UID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ignoredDeletions[uid] = true
}

// SetVoters sets the function that returns the current voters of ensemble. By default, every observed member is a
// voter.
func (o *Oracle) SetVoters(ensemble string, voters func() []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.voters[ensemble] = voters
}

// Violations returns the recorded violations that are not allowed, in chronological order.
func (o *Oracle) Violations() []Violation {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.removeAllowed(slices.Clone(o.violations))
}

func (o *Oracle) removeAllowed(all []Violation) []Violation {
	return slices.DeleteFunc(all, func(v Violation) bool { return o.allowed[v] || o.allowed[Violation{Kind: v.Kind}] })
}

// Restarts returns the restarts in the order of their deletes.
func (o *Oracle) Restarts() []Restart {
	o.mu.Lock()
	defer o.mu.Unlock()
	restarts := make([]Restart, len(o.restarts))
	for i, r := range o.restarts {
		restarts[i] = *r
	}
	return restarts
}

// RestartOrder returns the host of each restart, in the order of the deletes.
func (o *Oracle) RestartOrder() []string {
	var hosts []string
	for _, r := range o.Restarts() {
		hosts = append(hosts, r.Host)
	}
	return hosts
}

// RestartCounts returns the number of restarts of each host that had any.
func (o *Oracle) RestartCounts() map[string]int {
	counts := map[string]int{}
	for _, r := range o.Restarts() {
		counts[r.Host]++
	}
	return counts
}

// MaxInFlight returns the maximum number of hosts that were between their delete and Ready at the same time.
func (o *Oracle) MaxInFlight() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.maxInFlight
}

// ResetRestarts clears the recorded restarts, so that each host may restart once more. It keeps the violations.
func (o *Oracle) ResetRestarts() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.restarts, o.inFlight, o.maxInFlight = nil, 0, 0
	clear(o.latestRestarts)
}

func (o *Oracle) recordViolation(kind Kind, host string) {
	o.violations = append(o.violations, Violation{kind, host})
}

func getHostName(p *corev1.Pod) string { return strings.TrimSuffix(p.Name, "-0") }

func getEnsembleName(p *corev1.Pod) string { return p.Labels[chkLabelPrefix+"chk"] }

func getShardKey(p *corev1.Pod) string {
	return strings.Join([]string{
		getEnsembleName(p),
		p.Labels[chiLabelPrefix+"chi"], p.Labels[chiLabelPrefix+"cluster"], p.Labels[chiLabelPrefix+"shard"],
	}, "/")
}

func hasReadyLabel(p *corev1.Pod) bool {
	return p.Labels[chiLabelPrefix+"ready"] == "yes" || p.Labels[chkLabelPrefix+"ready"] == "yes"
}

// IsReady reports whether the Ready condition of p is true.
func IsReady(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
