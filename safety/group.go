package safety

import "slices"

// GroupKind distinguishes shards from Keeper ensembles.
type GroupKind int

const (
	// ShardGroup is the replicas of one shard. At least one must keep serving.
	ShardGroup GroupKind = iota
	// EnsembleGroup is the Keeper members of an installation. A majority of the voters must keep serving.
	EnsembleGroup
)

// GroupID identifies a group within one installation. It is stable across snapshots and layout changes.
type GroupID struct {
	Kind           GroupKind
	Cluster, Shard string // empty for the ensemble
}

// EnsembleID identifies the ensemble. An installation has at most one.
var EnsembleID = GroupID{Kind: EnsembleGroup}

func (id GroupID) String() string {
	if id.Kind == EnsembleGroup {
		return "ensemble"
	}
	return id.Cluster + "/" + id.Shard
}

// Group is a set of hosts that provide redundancy for each other.
type Group struct {
	ID   GroupID
	Kind GroupKind
	// Hosts is in layout order and includes undeclared hosts. It can alias Shard.Hosts, so do not modify it.
	Hosts []*Host
}

// BelongsTo reports whether h is in a group of the given kind.
func (h *Host) BelongsTo(kind GroupKind) bool {
	return kind == ShardGroup && h.IsReplica || kind == EnsembleGroup && h.IsMember
}

// GroupIDs returns the IDs of Groups(h) in constant time.
func (installation *Installation) GroupIDs(h *Host) []GroupID {
	ids := make([]GroupID, 0, 2)
	if i, ok := installation.ShardIndexByHost[h.Name]; ok && h.IsReplica {
		ids = append(ids, installation.Shards[i].toGroup().ID)
	}
	if h.IsMember {
		ids = append(ids, EnsembleID)
	}
	return ids
}

// Groups returns the shard of h if it is a replica, then the ensemble if it is a member.
// Its cost does not depend on the number of shards.
func (installation *Installation) Groups(h *Host) []Group {
	var groups []Group
	if i, ok := installation.ShardIndexByHost[h.Name]; ok && h.IsReplica {
		groups = append(groups, installation.Shards[i].toGroup())
	}
	if h.IsMember {
		groups = append(groups, installation.Ensemble())
	}
	return groups
}

func (s *Shard) toGroup() Group {
	return Group{ID: GroupID{ShardGroup, s.Cluster, s.Name}, Kind: ShardGroup, Hosts: s.Hosts}
}

// HasReplicas reports whether s is a shard group. The only layout element of a CHK is not.
func (s *Shard) HasReplicas() bool { return len(s.Hosts) > 0 && s.Hosts[0].IsReplica }

// HasEnsemble reports whether any host of the installation runs Keeper.
func (installation *Installation) HasEnsemble() bool { return len(installation.ensembleShards) > 0 }

// Ensemble returns the hosts that run Keeper, from every shard. Hosts is empty if there is none.
func (installation *Installation) Ensemble() Group {
	return Group{ID: EnsembleID, Kind: EnsembleGroup, Hosts: installation.listMembers(nil)}
}

// listMembers returns the hosts of the ensemble. A non-nil updated is a copy of one shard that the caller has not
// stored in Shards yet, and it replaces the stored shard.
func (installation *Installation) listMembers(updated *Shard) []*Host {
	var members []*Host
	for _, i := range installation.ensembleShards {
		s := installation.Shards[i]
		if updated != nil && updated.Cluster == s.Cluster && updated.Name == s.Name {
			s = updated
		}
		for _, h := range s.Hosts {
			if h.IsMember {
				members = append(members, h)
			}
		}
	}
	return members
}

// HasEmbeddedEnsemble reports whether the installation's replicas include Keeper members.
func (installation *Installation) HasEmbeddedEnsemble() bool {
	return installation.HasEnsemble() && installation.Shards[installation.ensembleShards[0]].HasReplicas()
}

// listKeepers returns the installations whose ensembles the replicas use: Keepers, and the installation itself if its
// ensemble is embedded.
func (installation *Installation) listKeepers() []*Installation {
	if installation.HasEmbeddedEnsemble() {
		return append(slices.Clip(installation.Keepers), installation)
	}
	return installation.Keepers
}
