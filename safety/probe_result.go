package safety

import (
	"slices"
	"time"
)

// ProbeError classifies the outcome of a probe.
type ProbeError int

const (
	// ProbeSucceeded means that the server responded.
	ProbeSucceeded ProbeError = iota
	// TransportError means that the request may not have reached the pod, so the server's state is unknown.
	TransportError
	// NoResponse means that the pod was reached, and its port was closed or timed out.
	NoResponse
	// AccessDenied means that the credentials or permissions are wrong, so a retry cannot succeed.
	AccessDenied
)

// ProbeResult is the result of a host's latest probe. For a host that is both a replica and a member it covers both
// protocols, and Failure is set if either failed.
type ProbeResult struct {
	ContainerID string // the ContainerStatus.ID that was probed
	Time        time.Time
	Failure     ProbeError
	Error       string
	Version     string
	// TunnelRejected marks a TransportError that a retry cannot resolve.
	TunnelRejected bool

	// Replica fields. While PendingLoadJobs is positive the others are unset, because queries to their system tables
	// block during a load.
	PendingLoadJobs      int
	LoadError            string
	Tables               *TableSet
	ReplicatedTables     *TableSet
	ReplicaStatuses      []ReplicaStatus
	TableWithoutMetadata string   // a read-only table whose nodes Keeper does not have
	LazyDatabases        []string // those with lazy_load_tables
	UnloadedTables       []string // their replicated tables that are not in ReplicatedTables
	DDLLogs              []DDLLog
	InsertQuorums        []InsertQuorum
	RunningBackups       int
	DiskFull             bool // the default disk, or every disk of FullStoragePolicy, has no room for a write
	FullStoragePolicy    string
	NonEmptyMemoryTables []string // the tables, of any engine, whose rows a restart would lose
	BufferedRows         uint64   // rows in Buffer tables
	MissingGrants        []string // privileges that a query drain needs and the SQL user lacks
	ListenerControl      ListenerControl
	UsedHTTP             bool // the native listeners were stopped
	// WaitsForQueriesAtShutdown is set if the server itself lets its queries finish after SIGTERM.
	WaitsForQueriesAtShutdown bool

	// Member fields.
	Role             Role
	Zxid             uint64   // the last committed transaction; zero if it is not comparable between members
	UnappliedEntries uint64   // log entries that the member has not applied; zero if not reported
	Members          []Member // the live membership; nil if it could not be read
	StaticMembership bool     // the server version does not publish its membership
}

// TableSet is a set of tables. Hosts with equal sets share one value.
type TableSet struct {
	Digest uint64
	Tables []Table
}

// Table is one element of a TableSet.
type Table struct {
	Database, Name string
	Engine         string
	KeeperPathHash uint64 // two tables are replicas of each other if their paths in Keeper are equal
}

func (t Table) String() string { return t.Database + "." + t.Name }

// All returns the tables. A nil TableSet is empty.
func (set *TableSet) All() []Table {
	if set == nil {
		return nil
	}
	return set.Tables
}

func (set *TableSet) digest() uint64 {
	if set == nil {
		return 0
	}
	return set.Digest
}

// FindMissingTables returns the tables of other that have no replica in set.
func (set *TableSet) FindMissingTables(other *TableSet) []Table {
	if other == nil || set != nil && set.Digest == other.Digest {
		return nil
	}
	present := make(map[uint64]bool, len(set.All()))
	for _, t := range set.All() {
		present[t.KeeperPathHash] = true
	}
	var missing []Table
	for _, t := range other.Tables {
		if !present[t.KeeperPathHash] {
			missing = append(missing, t)
		}
	}
	return missing
}

// ReplicaStatus is a row of system.replicas for a table that is read-only or not up to date.
type ReplicaStatus struct {
	Table          string
	ReadOnly       bool
	SessionExpired bool
	Uninitialized  bool // the table has never read its queue, so Lag is invalid
	Lag            time.Duration
	QueueSize      uint64
	FetchError     string
	HasLostPart    bool // the queue waits for a part that no replica has
}

// Role is a Keeper member's Raft role. It is empty while the member is not serving.
type Role string

// The roles, as the servers report them.
const (
	Leader     Role = "leader"
	Follower   Role = "follower"
	Observer   Role = "observer"
	Standalone Role = "standalone"
	Learner    Role = "learner" // returned only by Shard.RoleOf
)

// Member is one entry of an ensemble's live membership.
type Member struct {
	Host    string // Host.Name, or the address if it matches no host of the installation
	Learner bool
}

// Backlog is the replication entries that one replica has yet to apply from another.
type Backlog struct {
	Entries int
	Table   string // one of the affected tables
	Cause   string
}

// ProbeSucceeded reports whether the latest probe of the host's current container succeeded.
func (h *Host) ProbeSucceeded() bool {
	return h.ProbeResult != nil && h.ProbeResult.Failure == ProbeSucceeded
}

func (h *Host) hasLoadedTables() bool {
	return h.ProbeSucceeded() && h.ProbeResult.PendingLoadJobs == 0
}

// Role returns a Keeper member's role, or "" if it is not known to be serving.
func (h *Host) Role() Role {
	if !h.ProbeSucceeded() {
		return ""
	}
	return h.ProbeResult.Role
}

// RoleOf returns a member's role for display. It differs from Host.Role for learners, which report "standalone".
func (s *Shard) RoleOf(h *Host) Role {
	if h.Role() != "" && isLearner(getLiveMembers(s.Hosts), h.Name) {
		return Learner
	}
	return h.Role()
}

// Lag returns the maximum replication delay of the host's tables.
func (h *Host) Lag() time.Duration {
	var maxLag time.Duration
	for _, status := range h.ReplicaStatuses() {
		maxLag = max(maxLag, status.Lag)
	}
	return maxLag
}

// ReplicaStatuses returns ProbeResult.ReplicaStatuses, or nil unless the probe succeeded.
func (h *Host) ReplicaStatuses() []ReplicaStatus {
	if !h.ProbeSucceeded() {
		return nil
	}
	return h.ProbeResult.ReplicaStatuses
}

// Version returns the version that the server reported, or else the image tag.
func (h *Host) Version() string {
	if h.ProbeResult != nil && h.ProbeResult.Version != "" {
		return h.ProbeResult.Version
	}
	return GetImageTag(h.Image())
}

// Containers returns the template containers that the host's pod was created from. The pod's own spec is not used,
// because admission may have rewritten its images and resources. With no pod it returns the staged containers, which
// may have run: treating the previous ones as current would allow an unrequested downgrade.
func (h *Host) Containers() []Container {
	switch {
	case h.StatefulSet == nil:
		return nil
	case h.StatefulSet.PreviousContainers != nil && h.Pod != nil && !h.HasCurrentRevision():
		return h.StatefulSet.PreviousContainers
	}
	return h.StatefulSet.Containers
}

// Image returns the image of the host's server container.
func (h *Host) Image() string { return GetServerImage(h.Containers()) }

func (h *Host) hasExpiredSession() bool {
	return slices.ContainsFunc(h.ReplicaStatuses(), func(status ReplicaStatus) bool { return status.SessionExpired })
}
