package safety

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
)

// FaultKind classifies a Fault. The values are hashed into stored baselines, so they must not change.
type FaultKind string

// The kinds.
const (
	LoadFault      FaultKind = "load"
	MissingFault   FaultKind = "missing"
	UnloadedFault  FaultKind = "unloaded"
	ReadOnlyFault  FaultKind = "read-only"
	LagFault       FaultKind = "lag"
	DDLFault       FaultKind = "ddl"
	DiskFault      FaultKind = "disk"
	ServiceFault   FaultKind = "service"
	ExclusionFault FaultKind = "exclusion"
	KeeperFault    FaultKind = "keeper" // of the Keeper member that is embedded in the replica
)

// Fault is one reason why a replica is Degraded.
type Fault struct {
	Kind FaultKind
	// Scope is the affected table or database, as a waiver names it. It is empty for a fault of the whole host.
	Scope     string
	Detail    string // for a fault with a Scope, the predicate of a sentence whose subject is that scope
	Permanent bool
}

func (f Fault) String() string {
	if f.Scope == "" {
		return f.Detail
	}
	return describeScope(f.Scope) + " " + f.Detail
}

// newHealthFromFaults returns the health that the first of faults describes, or Healthy if there is none.
func newHealthFromFaults(faults ...Fault) Health {
	if len(faults) == 0 {
		return Health{State: Healthy}
	}
	first := faults[0]
	health := Health{
		State: Degraded, Reason: first.String(), Faults: faults,
		Table: first.Scope, MissingTables: first.Kind == MissingFault, Permanent: first.Permanent,
	}
	if first.Scope != "" && len(faults) > 1 {
		health.Reason += fmt.Sprintf(" (and %d more)", len(faults)-1)
	}
	return health
}

// ListFaultScopes returns the tables and databases that the host's faults affect.
func (h *Host) ListFaultScopes() []string {
	var scopes []string
	for _, fault := range h.Health.Faults {
		if fault.Scope != "" {
			scopes = append(scopes, fault.Scope)
		}
	}
	return scopes
}

// IsWaitingForPeer reports whether h is Degraded only by lag while another replica of s is not running. That replica
// may hold the only copy of a part, so the lag is no fault of h.
func (s *Shard) IsWaitingForPeer(h *Host) bool {
	isOtherFault := func(fault Fault) bool { return fault.Kind != LagFault }
	return len(h.Health.Faults) > 0 && !slices.ContainsFunc(h.Health.Faults, isOtherFault) && s.hasOfflinePeer(h)
}

func (s *Shard) hasOfflinePeer(h *Host) bool {
	return s.HasOtherHost(h, func(peer *Host) bool { return !peer.hasLoadedTables() })
}

// FaultSet identifies the faults of a host in a bounded size. It is a sorted, space-separated list of their hashes.
type FaultSet string

// maxFaultSetLength is the fault count above which a FaultSet is one hash of all faults, and matches only equal sets.
const maxFaultSetLength = 16

// NewFaultSet returns the faults that h serves with. It is empty for a host that is not in its Services, so that a
// host that was excluded for a fault does not get traffic by being restarted.
func NewFaultSet(h *Host) FaultSet {
	if !h.IsServing() {
		return ""
	}
	return FaultSet(strings.Join(hashFaults(h.Health.Faults), " "))
}

func hashFaults(faults []Fault) []string {
	hashes := make([]string, len(faults))
	for i, fault := range faults {
		hashes[i] = fault.hash()
	}
	slices.Sort(hashes)
	hashes = slices.Compact(hashes)
	if len(hashes) > maxFaultSetLength {
		return []string{hashText(strings.Join(hashes, " "))}
	}
	return hashes
}

func (f Fault) hash() string {
	subject := f.Scope
	if f.Kind == LoadFault {
		subject = f.Detail // it names the table
	}
	return hashText(string(f.Kind) + " " + subject)
}

func hashText(text string) string {
	hash := fnv.New32a()
	hash.Write([]byte(text))
	return fmt.Sprintf("%08x", hash.Sum32())
}

func (set FaultSet) containsAll(faults ...Fault) bool {
	return !slices.ContainsFunc(hashFaults(faults), func(hash string) bool { return !strings.Contains(string(set), hash) })
}

// Explains reports whether h is Degraded, and only by faults of the set.
func (set FaultSet) Explains(h *Host) bool {
	return set != "" && len(h.Health.Faults) > 0 && set.containsAll(h.Health.Faults...)
}

// checkExistingFaults warns about a host whose restart will be verified although it stays Degraded.
func (fs *Findings) checkExistingFaults(h *Host) {
	if NewFaultSet(h) == "" {
		return
	}
	first := h.Health.Faults[0]
	fs.addWarning(newReasonKey("already-degraded", string(first.Kind), first.Scope),
		"Degraded before its restart, which may not fix that: "+h.Health.Reason,
		"run `describe "+h.Name+"` and apply its fix, because the rollout is complete only when it is Healthy", h.Name)
}
