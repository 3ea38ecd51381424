package observe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxPersistentHosts limits the connections that stay open between probes. Each saves a rollout about four API
// requests, and holds a stream of the API server and of the kubelet.
const maxPersistentHosts = 400

var errHostDeleted = errors.New("the host or its pod no longer exists")

// connection is the SQL connection to one container.
type connection struct {
	server      *probe.Server
	containerID string
}

// connectToServer returns the connection that the shard of h uses for its probes. installation may be nil.
func (p *prober) connectToServer(
	ctx context.Context, installation *safety.Installation, h *safety.Host,
) (*probe.Server, error) {
	if installation == nil || h.Pod == nil || h.StatefulSet == nil {
		return nil, errHostDeleted
	}
	p.mu.Lock()
	groups := p.findGroups(installation, h)
	p.mu.Unlock()
	if len(groups) == 0 {
		return nil, errHostDeleted
	}
	return p.getConnection(ctx, groups[0], h)
}

// getConnection returns the connection of g to the current container of h, and creates it if necessary.
func (p *prober) getConnection(ctx context.Context, g *groupProber, h *safety.Host) (*probe.Server, error) {
	containerID := h.Pod.ServerContainer.ID
	p.mu.Lock()
	target, existing := g.target, g.connections[h.Name]
	p.mu.Unlock()
	if existing.containerID == containerID {
		existing.server.SetListenerRecord(h.Pod.HasListenerRecord)
		return existing.server, nil
	}
	credentials, err := p.getCredentials(ctx, target)
	if err != nil {
		return nil, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if g.connections[h.Name].containerID != containerID {
		g.removeConnection(h.Name)
		g.connections[h.Name] = connection{p.newServer(target, h, credentials), containerID}
	}
	return g.connections[h.Name].server, nil
}

func (p *prober) newServer(target probeTarget, h *safety.Host, credentials probe.Credentials) *probe.Server {
	// With Access.TLS set, a password is never sent to a plain port.
	config, ports := p.access.TLS, h.Pod.Ports
	address := getAddress(target.ref, target.spec, h, ports, config, config != nil)
	server := probe.NewServer(p.dial, address, credentials, p.schemaCache)
	server.EnableHTTP(getAddress(target.ref, target.spec, h, h.Pod.HTTPPorts, config, address.TLS != nil), ports)
	server.SetListenerRecord(h.Pod.HasListenerRecord)
	return server
}

func (p *prober) getCredentials(ctx context.Context, target probeTarget) (probe.Credentials, error) {
	user := cmp.Or(p.access.User, "default")
	var (
		password string
		hint     string
		secret   *altinity.SecretKey
	)
	switch {
	case p.access.Secret != nil:
		secret = new(*p.access.Secret)
		secret.Namespace = cmp.Or(secret.Namespace, target.ref.Namespace)
	case p.access.Password != nil:
		password = *p.access.Password
	default:
		password, secret = target.spec.GetPassword(user)
		hint = target.spec.ExplainHashedPassword(user)
	}
	if secret == nil {
		return probe.Credentials{User: user, Password: password, Hint: hint}, nil
	}
	password, err := p.getSecret(ctx, *secret)
	if err != nil {
		return probe.Credentials{}, fmt.Errorf("reading the password of SQL user %q: %w", user, err)
	}
	return probe.Credentials{User: user, Password: password}, nil
}

// newKeeperClient returns a client for the member h. spec may be nil. Keeper is sent no password, so a plain port
// is acceptable if it has no secure one.
func (p *prober) newKeeperClient(ref safety.Ref, spec *altinity.EffectiveSpec, h *safety.Host) probe.Keeper {
	ports := cmp.Or(h.KeeperPorts, h.Pod.Ports)
	return probe.Keeper{Dial: p.dial, Address: getAddress(ref, spec, h, ports, p.access.getKeeperTLS(), false)}
}

// getAddress prefers the secure port of h if config is not nil, and the plain port otherwise. Unless requireTLS is
// set, it falls back to the other port.
func getAddress(
	ref safety.Ref, spec *altinity.EffectiveSpec, h *safety.Host, ports safety.Ports, config *tls.Config, requireTLS bool,
) probe.Address {
	address := probe.Address{Namespace: ref.Namespace, Pod: h.Pod.Name, IP: h.Pod.IP, Port: ports.Plain}
	useTLS := requireTLS || ports.Secure != 0 && (config != nil || ports.Plain == 0)
	if !useTLS {
		return address
	}
	address.Port, address.TLS = ports.Secure, cmp.Or(config, new(tls.Config)).Clone()
	if spec != nil && address.TLS.ServerName == "" {
		address.TLS.ServerName = spec.DNSName(h)
	}
	return address
}

func (p *prober) probeServer(ctx context.Context, g *groupProber, h *safety.Host) *safety.ProbeResult {
	server, err := p.getConnection(ctx, g, h)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return &safety.ProbeResult{Failure: safety.AccessDenied, Error: err.Error()}
	}
	if err != nil {
		return &safety.ProbeResult{Failure: safety.TransportError, Error: kube.FormatCause(err)}
	}
	result := server.ProbeHealth(ctx)
	if result.Failure == safety.AccessDenied {
		p.mu.Lock()
		defer p.mu.Unlock()
		g.removeConnection(h.Name) // the password may have changed
	}
	return result
}

// releaseIfIdle runs after a probe. It closes the connections of g, and returns true, unless they are persistent or
// will be used again soon.
func (p *prober) releaseIfIdle(g *groupProber) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	replicaCount, isInFlight := 0, false
	for _, h := range g.group.Hosts {
		if h.IsReplica {
			replicaCount++
		}
		isInFlight = isInFlight || h.Pod != nil && h.Pod.ExcludedByPlugin
	}
	if p.keepConnections && g.target.isEnabled {
		isPeriodic := g.target.healthSource == safety.FromProbes
		if isPeriodic && g.persistentHostCount == 0 && p.persistentHostCount+replicaCount <= maxPersistentHosts {
			g.persistentHostCount = replicaCount
			p.persistentHostCount += replicaCount
		}
		wasUsedRecently := g.lastProbeTime.Sub(g.lastDecisionTime) < idleTimeout
		if g.persistentHostCount > 0 || !g.unhealthySince.IsZero() || wasUsedRecently || isPeriodic && isInFlight {
			return false
		}
	}
	p.closeConnections(g)
	return true
}

// closeConnections keeps each probe.Server, which caches the server's features and dials again on its next use.
func (p *prober) closeConnections(g *groupProber) {
	for _, c := range g.connections {
		go c.server.Close() // Close waits for a running statement
	}
	p.persistentHostCount -= g.persistentHostCount
	g.persistentHostCount, g.needsRelease = 0, false
}

func (g *groupProber) removeConnection(host string) {
	if c, ok := g.connections[host]; ok {
		go c.server.Close()
		delete(g.connections, host)
	}
}
