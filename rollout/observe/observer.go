// Package observe turns watches and probes into snapshots with evaluated health. Every command reads the cluster
// through it, so all commands report the same state.
//
// It has three parts, each with its own state and lock:
//
//	watchCache ──changes──> snapshotBuilder ──groups──> prober
//	           <──scopes───                 <─results──
//
// The snapshotBuilder calls the other two while it holds its lock. They hold no lock while they call it.
package observe

import (
	"cmp"
	"context"
	"crypto/tls"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Options select the installations to observe and how their health is evaluated.
type Options struct {
	Namespace    string     // empty for all namespaces
	Target       safety.Ref // zero for every installation in Namespace
	Policy       safety.Policy
	HealthSource safety.HealthSource
	Access       Access

	// IdleProbeInterval, unless it is zero, replaces the default interval between the probes of a healthy group.
	IdleProbeInterval time.Duration
	// Targets, unless it is nil, selects several installations. Target takes precedence.
	Targets []safety.Ref

	// Watch keeps the snapshots current. Otherwise objects are listed once.
	Watch bool
	// IncludeRuleInputs also reads what the rules need in addition to health: mounted objects,
	// PodDisruptionBudgets and a Keeper's clients.
	IncludeRuleInputs bool
}

// isInScope reports whether Namespace and Target select ref.
func (opts *Options) isInScope(ref safety.Ref) bool {
	if opts.Target != (safety.Ref{}) {
		return ref == opts.Target
	}
	if opts.Targets != nil {
		return slices.Contains(opts.Targets, ref)
	}
	return opts.Namespace == "" || ref.Namespace == opts.Namespace
}

// Access configures how to connect and authenticate to the servers.
type Access struct {
	Direct   bool // dial pod IPs instead of opening port-forward tunnels
	User     string
	Password *string             // nil to use the password in the custom resource
	Secret   *altinity.SecretKey // an empty Namespace means the installation's
	TLS      *tls.Config         // nil to prefer the plain port
	// KeeperTLS replaces the certificate authorities and the server name of TLS for Keeper. It may be nil.
	KeeperTLS *tls.Config
}

func (a Access) getKeeperTLS() *tls.Config {
	if a.KeeperTLS == nil || a.TLS == nil {
		return cmp.Or(a.KeeperTLS, a.TLS)
	}
	config := a.KeeperTLS.Clone()
	config.RootCAs = cmp.Or(config.RootCAs, a.TLS.RootCAs)
	config.GetClientCertificate = a.TLS.GetClientCertificate
	return config
}

// Observer is the facade of the three parts. It is safe for concurrent use.
// The snapshots and installations that it returns share memory and must not be modified.
type Observer struct {
	cache     *watchCache
	snapshots *snapshotBuilder
	prober    *prober
	reader    *uncachedReader
	cancel    context.CancelFunc
}

// Start lists the objects, and watches them if opts.Watch is set. It probes no server: see ProbeAll and StartProbing.
func Start(ctx context.Context, client *kube.Client, opts Options) (*Observer, error) {
	dial := probe.NewTunnelDialer(client)
	if opts.Access.Direct {
		dial = probe.DialDirect
	}
	// An interrupted run still needs its watches while it cleans up, so only Close stops them.
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	cache := newWatchCache(background, client, opts)
	prober := newProber(background, proberConfig{
		access: opts.Access, keepConnections: opts.Watch, dial: dial, now: client.Now,
		getSecret: cache.secrets.getOrFetch, refreshMounts: cache.refreshMounts, refreshEvents: cache.refreshEvents,
	})
	snapshots := newSnapshotBuilder(cache, prober, opts)
	cache.onChange, prober.onResults = snapshots.applyChange, snapshots.applyProbeResults

	reader := &uncachedReader{ctx: background, client: client}
	o := &Observer{cache: cache, snapshots: snapshots, prober: prober, reader: reader, cancel: cancel}
	if err := snapshots.start(ctx); err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

// Close stops the watches and the probes, and closes all connections.
func (o *Observer) Close() {
	o.cancel()
	o.prober.stop()
}

// Changed returns a channel that is closed at the next change. Call it before taking a snapshot, so that no change
// between the two calls is missed.
func (o *Observer) Changed() <-chan struct{} { return o.snapshots.subscribe() }

// SetPolicy re-evaluates every host with policy and healthSource.
func (o *Observer) SetPolicy(policy safety.Policy, healthSource safety.HealthSource) {
	o.snapshots.setPolicy(policy, healthSource)
}

// Snapshot returns the installations that Options selects, sorted.
func (o *Observer) Snapshot() *safety.Snapshot { return o.snapshots.getSnapshot(false) }

// SnapshotWithKeepers is Snapshot followed by the Keepers of those installations, on which their health depends.
func (o *Observer) SnapshotWithKeepers() *safety.Snapshot { return o.snapshots.getSnapshot(true) }

// Installation returns one installation, or nil if it does not exist.
func (o *Observer) Installation(ref safety.Ref) *safety.Installation {
	return o.snapshots.getInstallation(ref)
}

// EffectiveSpec returns the spec of an installation with its templates applied, or nil if it does not exist.
func (o *Observer) EffectiveSpec(ref safety.Ref) *altinity.EffectiveSpec {
	return o.snapshots.getSpec(ref)
}

// RecordMetadata returns the resource version and the stop request of an installation's record. resourceVersion is
// empty if there is no record. It requires Options.IncludeRuleInputs.
func (o *Observer) RecordMetadata(ref safety.Ref) (resourceVersion string, request record.StopRequest) {
	metadata, _ := o.cache.configMaps.get(newNamespaceOwner(ref.Namespace), record.ObjectName(ref))
	return metadata.resourceVersion, metadata.stopRequest
}

// CheckWatchPermissions returns an error if a permission that a watch needs has been revoked, so that the snapshots
// will stay stale.
func (o *Observer) CheckWatchPermissions() error { return o.cache.checkPermissions() }

// StartProbing starts to probe hosts in the background, periodically and when they change.
func (o *Observer) StartProbing() {
	o.prober.start()
	o.snapshots.applyChange(change{kind: namespaceChanged})
}

// ProbeAll probes every host of the selected installations and of those linked to them.
func (o *Observer) ProbeAll(ctx context.Context) { o.prober.probeAll(ctx, false) }

// ProbeUnhealthy is ProbeAll for only the groups that have an unhealthy host.
func (o *Observer) ProbeUnhealthy(ctx context.Context) { o.prober.probeAll(ctx, true) }

// ProbeShard probes the groups of host, or every group if host is empty, and the linked installations.
// The API objects in the result come from the watch cache.
func (o *Observer) ProbeShard(ctx context.Context, ref safety.Ref, host string) (*safety.Installation, error) {
	if err := o.snapshots.refreshKeeperConfigs(ctx); err != nil {
		return nil, err
	}
	o.prober.probeForDecision(ctx, o.Installation(ref), host, o.snapshots.getPolicy(), true)
	installation := o.Installation(ref)
	if installation == nil {
		return nil, NewDeletedError(ref)
	}
	return installation, ctx.Err()
}

// ReadUncached is like ProbeShard, and then reads the custom resource and the probed hosts' objects from the API
// server. They are read last so that they are the most recent input.
func (o *Observer) ReadUncached(ctx context.Context, ref safety.Ref, host string) (*safety.Installation, error) {
	installation, _, err := o.readUncached(ctx, ref, host, "")
	return installation, err
}

// readUncached takes cachedPod, unless it is empty, from the watch cache.
func (o *Observer) readUncached(
	ctx context.Context, ref safety.Ref, host, cachedPod string,
) (*safety.Installation, *uncachedObjects, error) {
	// For one member, probing thousands of clients again would make the ensemble's own results outdated.
	includeClients := host == ""
	o.prober.probeForDecision(ctx, o.Installation(ref), host, o.snapshots.getPolicy(), includeClients)
	installation, spec := o.Installation(ref), o.EffectiveSpec(ref)
	if installation == nil || spec == nil {
		return nil, nil, NewDeletedError(ref)
	}
	objects, err := o.reader.readObjects(ctx, installation, spec.Resource, host, cachedPod)
	if err != nil {
		return nil, nil, err
	}
	installation, err = o.snapshots.evaluateUncached(ref, host, objects)
	return installation, objects, err
}

// ConnectToServer returns the SQL connection to the current container of h.
func (o *Observer) ConnectToServer(ctx context.Context, ref safety.Ref, h *safety.Host) (*probe.Server, error) {
	return o.prober.connectToServer(ctx, o.Installation(ref), h)
}

// KeeperClient returns a client for the Keeper member h.
func (o *Observer) KeeperClient(ref safety.Ref, h *safety.Host) probe.Keeper {
	return o.prober.newKeeperClient(ref, o.EffectiveSpec(ref), h)
}
