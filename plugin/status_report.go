package plugin

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// statusReport is the output of `status -o json`. Scripts rely on its fields.
type statusReport struct {
	metav1.TypeMeta `json:",inline"`
	Time            metav1.Time          `json:"time"`
	Probe           string               `json:"probe"`
	Installations   []installationReport `json:"installations"`

	NoHeaders bool `json:"-"`
}

type installationReport struct {
	safety.Ref  `json:",inline"`
	Operator    string           `json:"operator"`
	Suspended   bool             `json:"suspended"`
	Unsupported string           `json:"unsupported,omitempty"`
	Keepers     []safety.Ref     `json:"keepers,omitempty"`
	Causes      []causeReport    `json:"causes,omitempty"`
	Rollout     *rolloutReport   `json:"rollout,omitempty"` // if one is unfinished
	Silences    []record.Silence `json:"silences,omitempty"`
	Findings    []safety.Finding `json:"findings,omitempty"` // what is out of date
	Shards      []shardReport    `json:"shards"`
	Ensemble    *shardReport     `json:"ensemble,omitempty"` // if Keeper runs inside the hosts of Shards
}

type causeReport struct {
	Reason string   `json:"reason"`
	Hosts  []string `json:"hosts,omitempty"`
}

type shardReport struct {
	Cluster            string            `json:"cluster"`
	Name               string            `json:"name"`
	State              safety.ShardState `json:"state"`
	Reason             string            `json:"reason,omitempty"` // the reason why an ensemble has no quorum
	Healthy            int               `json:"healthy"`
	Total              int               `json:"total"`
	DisruptionsAllowed int               `json:"spare"`
	IsReadOnly         bool              `json:"readOnly,omitempty"`
	IsEnsemble         bool              `json:"-"`
	Hosts              []hostReport      `json:"hosts"`
}

type hostReport struct {
	Name       string       `json:"name"`
	Replica    string       `json:"replica"`
	State      safety.State `json:"state"`
	Reason     string       `json:"reason,omitempty"`
	Since      *metav1.Time `json:"since,omitempty"`
	Undeclared bool         `json:"departing,omitempty"`
	Role       safety.Role  `json:"role,omitempty"`
	Version    string       `json:"version,omitempty"`
	Image      string       `json:"image,omitempty"`
	Node       string       `json:"node,omitempty"`
	Restarts   int          `json:"restarts"`
	LagSeconds *int         `json:"lagSeconds,omitempty"` // nil if it was not measured

	RecentRestart *restartReport `json:"recentRestart,omitempty"` // by the kubelet, in the last hour
}

type restartReport struct {
	Time     metav1.Time `json:"time"`
	ExitCode int32       `json:"exitCode"`
	Reason   string      `json:"reason"`
}

func (r *restartReport) describe(now time.Time) string {
	return fmt.Sprintf("%s ago, after %s", formatAge(r.Time.Time, now), &safety.ContainerExit{Code: r.ExitCode, Reason: r.Reason})
}

// describeState returns the state, how long it has lasted if that is known, and the reason.
func (h *hostReport) describeState(now time.Time) string {
	description := string(h.State)
	if h.Since != nil {
		description += " for " + formatAge(h.Since.Time, now)
	}
	if h.Reason != "" {
		description += ": " + h.Reason
	}
	return description
}

func (s *shardReport) getDisplayState() safety.ShardState {
	return safety.ShardStatus{State: s.State, IsReadOnly: s.IsReadOnly}.DisplayState()
}

func newStatusReport(
	snapshot *safety.Snapshot, records map[safety.Ref]record.ListResult, source safety.HealthSource,
) *statusReport {
	report := &statusReport{
		TypeMeta: newTypeMeta("Status"), Time: metav1.NewTime(snapshot.Now), Probe: "sql",
		Installations: []installationReport{},
	}
	if source == safety.FromPodStatus {
		report.Probe = "pod"
	}
	for _, installation := range snapshot.Installations {
		entry := installationReport{
			Ref: installation.Ref, Operator: installation.Operator.Status, Suspended: installation.Operator.Suspended,
			Unsupported: installation.Unsupported, Shards: []shardReport{},
		}
		for _, keeper := range installation.Keepers {
			entry.Keepers = append(entry.Keepers, keeper.Ref)
		}
		for _, cause := range installation.FindSharedCauses() {
			entry.Causes = append(entry.Causes, causeReport(cause))
		}
		if rec := records[installation.Ref].Record; rec != nil && rec.Current.IsResumable() {
			entry.Rollout = newRolloutReport(rec.Current, installation.Now, false)
		}
		if rec := records[installation.Ref].Record; rec != nil {
			entry.Silences = rec.Healing.ListSilences(installation.Now)
		}
		for _, s := range installation.Shards {
			entry.Shards = append(entry.Shards, newShardReport(installation, s))
		}
		if installation.HasEmbeddedEnsemble() {
			entry.Ensemble = newEnsembleReport(installation)
		}
		report.Installations = append(report.Installations, entry)
	}
	return report
}

func newEnsembleReport(installation *safety.Installation) *shardReport {
	ensemble := installation.Ensemble()
	members := &safety.Shard{Name: ensemble.ID.String(), Hosts: ensemble.Hosts}
	report := newGroupReport(members, installation.SummarizeGroup(ensemble), installation.Now)
	report.Reason, report.IsEnsemble = getQuorumReason(installation), true
	return &report
}

func newShardReport(installation *safety.Installation, s *safety.Shard) shardReport {
	report := newGroupReport(s, installation.SummarizeShard(s), installation.Now)
	if !s.HasReplicas() {
		report.Reason, report.IsEnsemble = getQuorumReason(installation), true
	}
	return report
}

func getQuorumReason(installation *safety.Installation) string {
	if installation.StoppedBy != "" {
		return ""
	}
	return installation.Quorum().Reason
}

func newGroupReport(s *safety.Shard, status safety.ShardStatus, now time.Time) shardReport {
	report := shardReport{
		Cluster: s.Cluster, Name: s.Name, State: status.State, IsReadOnly: status.IsReadOnly,
		Healthy: status.HealthyCount, Total: status.HostCount, DisruptionsAllowed: status.DisruptionsAllowed,
	}
	for _, h := range s.Hosts {
		host := hostReport{
			Name: h.Name, Replica: h.Replica, State: h.Health.State, Reason: h.Health.Reason,
			Since: newTimestamp(h.StateSince()), Undeclared: h.Undeclared, Role: s.RoleOf(h),
			Image: h.Image(),
		}
		if h.ProbeSucceeded() {
			host.Version = h.ProbeResult.Version
		}
		if h.ProbeSucceeded() && h.ProbeResult.PendingLoadJobs == 0 {
			host.LagSeconds = new(int(h.Lag().Seconds()))
		}
		if h.Pod != nil {
			host.Node, host.Restarts = h.Pod.Node, int(h.Pod.ServerContainer.RestartCount)
		}
		if h.HasRestartedRecently(now) {
			exit := h.Pod.ServerContainer.LastExit
			host.RecentRestart = &restartReport{metav1.NewTime(h.ContainerStartTime()), exit.Code, exit.Reason}
		}
		report.Hosts = append(report.Hosts, host)
	}
	return report
}

func newTimestamp(t time.Time) *metav1.Time {
	if t.IsZero() {
		return nil
	}
	return &metav1.Time{Time: t}
}
