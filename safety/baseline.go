package safety

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Baseline summarizes a host before its restart, so that only what got worse counts against it afterwards.
// It is stored in the record.
type Baseline struct {
	Known           bool   `json:"known,omitempty"` // the probe succeeded, so the counts are valid
	TableCount      int    `json:"tables,omitempty"`
	Digest          uint64 `json:"digest,omitempty"`
	MatchesPeer     bool   `json:"likePeer,omitempty"` // another replica had the same Digest
	BrokenPartCount int    `json:"broken,omitempty"`   // parts that are detached as broken, or lost
	Zxid            uint64 `json:"index,omitempty"`

	Faults FaultSet `json:"-"`
	// Tables is nil in a baseline that was read from a record without the names. TableCount and Digest then apply.
	Tables *TableNames `json:"-"`
}

// TableNames lists a host's tables. It is immutable.
type TableNames struct {
	Shared []string // a peer had these too, so it shows whether DDL has dropped or renamed them
	Own    []string
}

// Len returns the number of names. A nil TableNames is empty.
func (names *TableNames) Len() int {
	if names == nil {
		return 0
	}
	return len(names.Shared) + len(names.Own)
}

// NewBaseline returns the baseline of h, a host of installation, without its Faults.
func NewBaseline(installation *Installation, h *Host, brokenPartCount int) Baseline {
	if !h.ProbeSucceeded() {
		return Baseline{Zxid: h.History.MaxZxid}
	}
	tables, peerSets := h.ProbeResult.Tables, listPeerTableSets(installation, h)
	return Baseline{
		Known:           true,
		TableCount:      len(tables.All()),
		Digest:          tables.digest(),
		MatchesPeer:     containsTableSet(peerSets, tables),
		BrokenPartCount: brokenPartCount,
		Zxid:            h.History.MaxZxid,
		Tables:          newTableNames(tables, peerSets),
	}
}

func newTableNames(tables *TableSet, peerSets []*TableSet) *TableNames {
	if len(tables.All()) == 0 {
		return nil
	}
	names, peerNames := new(TableNames), collectTableNames(peerSets...)
	for _, table := range tables.All() {
		if name := table.String(); peerNames.Has(name) {
			names.Shared = append(names.Shared, name)
		} else {
			names.Own = append(names.Own, name)
		}
	}
	return names
}

// Accepts reports whether h is Healthy, or has only faults that it had before its restart.
func (b Baseline) Accepts(h *Host) bool { return h.Health.State == Healthy || b.Faults.Explains(h) }

// CheckIntact prevents a rollout from spreading data loss that health does not show: a server starts normally on an
// empty disk, or after detaching a broken part. h must have a ProbeResult. The result is Transient for a Keeper
// member that is replaying its log.
func (b Baseline) CheckIntact(installation *Installation, h *Host, brokenPartCount int) RuleResult {
	result, zxid := allowedResult, h.ProbeResult.Zxid
	switch loss := b.describeLostTables(installation, h); {
	case loss != "":
		result = newDenied("%s", loss).withReason("tables-lost", h.Name)
	case b.Known && brokenPartCount > b.BrokenPartCount:
		result = newDenied("it has %d more broken or lost parts than before; see system.detached_parts",
			brokenPartCount-b.BrokenPartCount).withReason("parts-broken", h.Name)
	case zxid < b.Zxid && isFollowing(h, getLiveMembers(installation.listMembers(nil))):
		result = newDenied("%s", describeLogReplay(b.Zxid, zxid)).withReason("log-replay", h.Name).asTransientIf(true)
	case zxid < b.Zxid:
		result = newDenied("%s", describeZxidRegression(b.Zxid, zxid)).withReason("zxid-regressed", h.Name)
	}
	return result.withRule(Intact).
		withFix("run `describe " + h.Name + "`, or accept that with --waive " + Waiver{Intact, h.Name}.String())
}

// describeLostTables returns "" unless h lacks a table that it had, and that its peers have not dropped too.
func (b Baseline) describeLostTables(installation *Installation, h *Host) string {
	tables := h.ProbeResult.Tables
	if b.TableCount == 0 || tables.digest() == b.Digest {
		return ""
	}
	peerSets := listPeerTableSets(installation, h)
	if b.Tables == nil {
		return b.compareWithoutNames(tables, peerSets)
	}
	present, peerNames := collectTableNames(tables), collectTableNames(peerSets...)
	isDropped := func(name string) bool { return len(peerSets) > 0 && !peerNames.Has(name) }
	lost := slices.Concat(slices.DeleteFunc(slices.Clone(b.Tables.Shared), isDropped), b.Tables.Own)
	lost = slices.DeleteFunc(lost, present.Has)
	switch len(lost) {
	case 0:
		return ""
	case 1:
		return "table " + lost[0] + " is missing since its restart"
	}
	return "tables " + FormatTruncatedList(lost) + " are missing since its restart"
}

// compareWithoutNames accepts a change if the host matched a peer and still has every table of its peers.
// For a host that matched no peer, it accepts only a higher table count.
func (b Baseline) compareWithoutNames(tables *TableSet, peerSets []*TableSet) string {
	tableCount := len(tables.All())
	isIntact := tableCount > b.TableCount
	if b.MatchesPeer && len(peerSets) > 0 {
		present := collectTableNames(tables)
		isIntact = slices.ContainsFunc(peerSets, func(set *TableSet) bool {
			return present.IsSuperset(collectTableNames(set))
		})
	}
	if isIntact {
		return ""
	}
	return fmt.Sprintf("its %d tables are not the %d that it had before", tableCount, b.TableCount)
}

// listPeerTableSets returns the distinct table sets of the hosts that run the same DDL as h: the other replicas of its
// shard, or, if it is the only replica, the other shards of its cluster.
func listPeerTableSets(installation *Installation, h *Host) []*TableSet {
	shard, _ := installation.FindHost(h.Name)
	shards := []*Shard{shard}
	if len(shard.Hosts) == 1 {
		shards = installation.Shards
	}
	var tableSets []*TableSet
	for _, s := range shards {
		for peer := range s.OtherHosts(h) {
			if s.Cluster == shard.Cluster && peer.hasLoadedTables() && !containsTableSet(tableSets, peer.ProbeResult.Tables) {
				tableSets = append(tableSets, peer.ProbeResult.Tables)
			}
		}
	}
	return tableSets
}

func containsTableSet(tableSets []*TableSet, set *TableSet) bool {
	return set != nil && slices.ContainsFunc(tableSets, func(other *TableSet) bool { return other.digest() == set.Digest })
}

func collectTableNames(tableSets ...*TableSet) sets.Set[string] {
	names := sets.New[string]()
	for _, set := range tableSets {
		for _, table := range set.All() {
			names.Insert(table.String())
		}
	}
	return names
}
