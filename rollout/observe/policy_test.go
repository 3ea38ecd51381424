package observe

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestPolicyOverrideAppliesUntilItIsRestored(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		h := findHost(f.getInstallation(eventsRef), 0, 0)
		result := &safety.ProbeResult{
			ContainerID: h.Pod.ServerContainer.ID, ReplicaStatuses: []safety.ReplicaStatus{{Table: "db.t", Lag: time.Hour}},
		}
		f.applyProbeResults(eventsRef, []string{h.Name}, map[string]*safety.ProbeResult{h.Name: result})
		observer := &Observer{snapshots: f.snapshotBuilder}
		restore := observer.OverridePolicy(eventsRef, safety.Policy{MaxLag: 2 * time.Hour}, false)
		assert.Equal(t, "state with the override", f.getState(0), safety.Healthy)
		restore()
		assert.Equal(t, "state without it", f.getState(0), safety.Degraded)
	})
}

func TestKeeperTLSReplacesOnlyTheAuthoritiesAndTheName(t *testing.T) {
	servers := &tls.Config{
		RootCAs: x509.NewCertPool(), ServerName: "db",
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return new(tls.Certificate), nil
		},
	}
	assert.Equal(t, "the default is that of the servers", Access{TLS: servers}.getKeeperTLS() == servers, true)
	keeperRoots := x509.NewCertPool()
	actual := Access{TLS: servers, KeeperTLS: &tls.Config{RootCAs: keeperRoots}}.getKeeperTLS()
	assert.Equal(t, "has Keeper's authorities", actual.RootCAs == keeperRoots, true)
	assert.Equal(t, "ServerName", actual.ServerName, "")
	assert.Equal(t, "has the client certificate", actual.GetClientCertificate != nil, true)
}
