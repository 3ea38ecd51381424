// Package safetytest builds installations for unit tests.
//
// A Builder holds observations only. Health states are computed by package safety, in Builder.Evaluate:
//
//	installation := safetytest.NewCHI(2, 2).With("b", safetytest.EnterCrashLoop).Evaluate().Installation
package safetytest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// The image of every new host is ImageRepository:InitialTag.
const (
	ImageRepository = "clickhouse/clickhouse-server"
	InitialTag      = "25.3.6.56"
)

// Builder holds an installation, its virtual clock (Installation.Now) and the parameters of a disruption request.
// Its methods modify it and return it, so that calls can be chained.
type Builder struct {
	Installation      *safety.Installation
	Policy            safety.Policy
	Operation         safety.Operation
	DesiredContainers []safety.Container
	InFlight          map[string]bool
}

// Options describes the installation that New builds.
type Options struct {
	Ref        safety.Ref
	ShardSizes []int
	Now        time.Time // the default is 2027-01-02 12:00 UTC
	// HostName names the hosts. The default is a to z in layout order, and then SHARD-REPLICA.
	HostName func(shardIndex, replicaIndex int) string
}

// New returns an installation whose hosts have been Healthy for three hours. The hosts of a CHI replicate the table
// db.events. The hosts of a CHK form an ensemble, and the first is the leader.
func New(options Options) *Builder {
	installation := &safety.Installation{
		Ref: options.Ref, Now: options.Now, Operator: safety.Operator{Status: safety.Completed, Version: "0.27.4"},
	}
	if installation.Now.IsZero() {
		installation.Now = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	}
	var hosts []*safety.Host
	for shardIndex, size := range options.ShardSizes {
		s := &safety.Shard{Cluster: "main", Name: strconv.Itoa(shardIndex)}
		for replicaIndex := range size {
			name := fmt.Sprintf("%d-%d", shardIndex, replicaIndex)
			if options.HostName != nil {
				name = options.HostName(shardIndex, replicaIndex)
			} else if len(hosts) < 26 {
				name = string(rune('a' + len(hosts)))
			}
			h := newHealthyHost(name, installation.Now.Add(-3*time.Hour))
			h.IsReplica = options.Ref.Kind == safety.CHI
			s.Hosts = append(s.Hosts, h)
			hosts = append(hosts, h)
		}
		installation.Shards = append(installation.Shards, s)
	}
	installation.IndexHosts()
	b := &Builder{Installation: installation, Policy: safety.DefaultPolicy(), InFlight: make(map[string]bool)}
	if options.Ref.Kind == safety.CHK {
		return b.formEnsemble(hosts)
	}
	return b.WithAll(SetTables("events"))
}

// NewCHI returns chi/events, in namespace db, with one shard for each size.
func NewCHI(shardSizes ...int) *Builder {
	return New(Options{Ref: safety.Ref{Kind: safety.CHI, Namespace: "db", Name: "events"}, ShardSizes: shardSizes})
}

// NewCHK returns chk/keeper, in namespace db.
func NewCHK(memberCount int) *Builder {
	return New(Options{Ref: safety.Ref{Kind: safety.CHK, Namespace: "db", Name: "keeper"}, ShardSizes: []int{memberCount}})
}

// NewContainers returns a server container with the given image tag.
func NewContainers(tag string) []safety.Container {
	return []safety.Container{{Name: "clickhouse", IsServer: true, Image: ImageRepository + ":" + tag}}
}

func newHealthyHost(name string, startedAt time.Time) *safety.Host {
	const dataDirectory = "/var/lib/clickhouse"
	return &safety.Host{
		Name: name, DesiredContainers: NewContainers(InitialTag), DataDirectories: []string{dataDirectory},
		StatefulSet: &safety.StatefulSet{
			Replicas: 1, Revision: "1", GracePeriod: 2 * time.Minute, Containers: NewContainers(InitialTag),
			Volumes: []safety.Volume{{MountPath: dataDirectory, Persistent: true}},
		},
		Pod: &safety.Pod{
			Name: name + "-0", UID: name, Node: "node-" + name, Revision: "1", GracePeriod: 30 * time.Second,
			Ready: true, ReadyTransitionTime: startedAt, InServices: true,
			ServerContainer: safety.ContainerStatus{ID: name + "/0", Running: true, Ready: true, StartedAt: startedAt},
		},
		ProbeResult: &safety.ProbeResult{ContainerID: name + "/0"},
	}
}

// Host returns the named host, and panics if there is none.
func (b *Builder) Host(name string) *safety.Host {
	_, h := b.Installation.FindHost(name)
	if h == nil {
		panic(fmt.Sprintf("%s has no host %q", b.Installation.Ref, name))
	}
	return h
}

// selectHosts resolves names, which is either one host name or a sequence of one-letter host names.
func (b *Builder) selectHosts(names string) []*safety.Host {
	if _, ok := b.Installation.ShardIndexByHost[names]; ok {
		return []*safety.Host{b.Host(names)}
	}
	var hosts []*safety.Host
	for _, letter := range names {
		hosts = append(hosts, b.Host(string(letter)))
	}
	return hosts
}

// With applies changes, in order, to one named host, or to several one-letter hosts as in With("ac", RemovePod).
func (b *Builder) With(names string, changes ...Change) *Builder {
	for _, h := range b.selectHosts(names) {
		for _, change := range changes {
			change(h, b.Installation.Now)
		}
	}
	return b
}

// WithAll applies changes to every declared host.
func (b *Builder) WithAll(changes ...Change) *Builder {
	for _, h := range b.Installation.Hosts() {
		b.With(h.Name, changes...)
	}
	return b
}

// WithInstallation applies edit to the installation.
func (b *Builder) WithInstallation(edit func(*safety.Installation)) *Builder {
	edit(b.Installation)
	return b
}

// WithOperator replaces the operator's state.
func (b *Builder) WithOperator(operator safety.Operator) *Builder {
	b.Installation.Operator = operator
	return b
}

// WithHealthSource sets the health source and clears every probe result.
func (b *Builder) WithHealthSource(source safety.HealthSource) *Builder {
	b.Installation.HealthSource = source
	return b.WithAll(ClearProbeResult)
}

// WithEnsemble makes the named replicas also Keeper members. The first is the leader.
func (b *Builder) WithEnsemble(names string) *Builder { return b.formEnsemble(b.selectHosts(names)) }

func (b *Builder) formEnsemble(hosts []*safety.Host) *Builder {
	var members []safety.Member
	for i, h := range hosts {
		h.IsMember = true
		h.ProbeResult.Role, h.ProbeResult.Zxid = safety.Follower, 100
		if len(hosts) == 1 {
			h.ProbeResult.Role = safety.Standalone
		} else if i == 0 {
			h.ProbeResult.Role = safety.Leader
		}
		members = append(members, safety.Member{Host: h.Name})
	}
	b.Installation.IndexHosts()
	return b.WithLiveMembers(members...)
}

// WithLiveMembers sets the membership that every probed member reports.
func (b *Builder) WithLiveMembers(members ...safety.Member) *Builder {
	for _, h := range b.Installation.Ensemble().Hosts {
		if h.ProbeResult != nil {
			h.ProbeResult.Members = members
		}
	}
	return b
}

// WithKeeper evaluates keeper and adds it to Installation.Keepers.
func (b *Builder) WithKeeper(keeper *Builder) *Builder {
	b.Installation.Keepers = append(b.Installation.Keepers, keeper.Evaluate().Installation)
	return b
}

// WithClient evaluates client and adds it to Installation.Clients.
func (b *Builder) WithClient(client *Builder) *Builder {
	b.Installation.Clients = append(b.Installation.Clients, client.Evaluate().Installation)
	return b
}

// WithBudget adds the PodDisruptionBudget "pdb", which selects the named hosts. A final "+" in names stands for one
// more pod, of another workload.
func (b *Builder) WithBudget(names string, maxUnavailable, disruptionsAllowed int) *Builder {
	hosts := b.selectHosts(strings.TrimSuffix(names, "+"))
	b.Installation.Budgets = append(b.Installation.Budgets, safety.Budget{
		Name: "pdb", MaxUnavailable: maxUnavailable, DisruptionsAllowed: disruptionsAllowed,
		PodCount: len(hosts) + strings.Count(names, "+"),
	})
	for _, h := range hosts {
		h.Budgets = []string{"pdb"}
	}
	return b
}

// WithInFlight adds the named hosts to InFlight.
func (b *Builder) WithInFlight(names string) *Builder {
	for _, h := range b.selectHosts(names) {
		b.InFlight[h.Name] = true
	}
	return b
}

// WithWaiver adds a waiver to the policy.
func (b *Builder) WithWaiver(rule safety.Rule, scope string) *Builder {
	b.Policy.Waivers = append(slices.Clip(b.Policy.Waivers), safety.Waiver{Rule: rule, Scope: scope})
	return b
}

// WithDowntimeAllowed sets Policy.AllowDowntime.
func (b *Builder) WithDowntimeAllowed() *Builder {
	b.Policy.AllowDowntime = true
	return b
}

// UpgradeTo makes the request an Upgrade to the given image tag.
func (b *Builder) UpgradeTo(tag string) *Builder {
	b.Operation, b.DesiredContainers = safety.Upgrade, NewContainers(tag)
	return b
}

// UndoTo makes the request an Undo to the given image tag.
func (b *Builder) UndoTo(tag string) *Builder {
	b.Operation, b.DesiredContainers = safety.Undo, NewContainers(tag)
	return b
}

// Evaluate sets the time of every probe result to Installation.Now, and evaluates the health of every host.
func (b *Builder) Evaluate() *Builder {
	for _, s := range b.Installation.Shards {
		for _, h := range s.Hosts {
			if h.ProbeResult != nil {
				h.ProbeResult.Time = b.Installation.Now
			}
		}
		b.Policy.EvaluateHealth(b.Installation, s, b.Installation.Now)
	}
	return b
}

// Advance calls Evaluate, and then advances the clock by duration without evaluating again.
func (b *Builder) Advance(duration time.Duration) *Builder {
	b.Evaluate()
	b.Installation.Now = b.Installation.Now.Add(duration)
	return b
}

// EvaluateHealth calls Evaluate and returns the health of the named host.
func (b *Builder) EvaluateHealth(name string) safety.Health { return b.Evaluate().Host(name).Health }

// IsAvailablePeer calls Evaluate and returns Policy.IsAvailablePeer for the named host.
func (b *Builder) IsAvailablePeer(name string) bool {
	return b.Policy.IsAvailablePeer(b.Evaluate().Host(name), b.Installation.Now)
}

// AssertState calls Evaluate and stops the test unless the named host is in the expected state.
func (b *Builder) AssertState(t testing.TB, name string, expected safety.State) *Builder {
	t.Helper()
	actual := b.EvaluateHealth(name)
	if actual.State != expected {
		t.Fatalf("at %s: %s is %s (%s), expected %s",
			b.Installation.Now.Format(time.TimeOnly), name, actual.State, actual.Reason, expected)
	}
	return b
}

// AssertDown calls Evaluate and stops the test unless Policy.IsDown returns expected for the named host.
func (b *Builder) AssertDown(t testing.TB, name string, expected bool) *Builder {
	t.Helper()
	h := b.Evaluate().Host(name)
	actual := b.Policy.IsDown(h, b.Installation.Now)
	if actual != expected {
		t.Fatalf("at %s: IsDown(%s) = %t, expected %t; it is %s (%s)",
			b.Installation.Now.Format(time.TimeOnly), name, actual, expected, h.Health.State, h.Health.Reason)
	}
	return b
}

// NewRequest calls Evaluate and returns a request to stop the named host.
func (b *Builder) NewRequest(name string) safety.DisruptionRequest {
	s, h := b.Evaluate().Installation.FindHost(name)
	return safety.DisruptionRequest{
		Policy: b.Policy, Installation: b.Installation, Shard: s, Host: h,
		Operation: b.Operation, DesiredContainers: b.DesiredContainers, InFlight: b.InFlight,
	}
}
