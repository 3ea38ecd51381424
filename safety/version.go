package safety

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// version is a dotted release number. A ClickHouse version begins with YEAR.MONTH.
type version []int

// parseVersion parses forms such as "25.3", "v24.8.14.39-lts" and "25.3.6.10034.altinitystable". It returns nil if s
// has fewer than two numeric components, as "latest" does.
func parseVersion(s string) version {
	v := make(version, 0, 4)
	for part := range strings.SplitSeq(strings.TrimPrefix(s, "v"), ".") {
		suffix := strings.TrimLeft(part, "0123456789")
		n, err := strconv.Atoi(strings.TrimSuffix(part, suffix))
		if err == nil {
			v = append(v, n)
		}
		if err != nil || suffix != "" {
			break
		}
	}
	if len(v) < 2 {
		return nil
	}
	return v
}

// compare orders two versions by the components that both have, so 25.3 equals 25.3.6.
func (v version) compare(w version) int {
	n := min(len(v), len(w))
	return slices.Compare(v[:n], w[:n])
}

func (v version) countMonths() int { return v[0]*12 + v[1] }

func (v version) String() string {
	parts := make([]string, len(v))
	for i, n := range v {
		parts[i] = strconv.Itoa(n)
	}
	return strings.Join(parts, ".")
}

// getVersionChange returns the version that h runs and the version of desired. ok is false if the server image is
// unchanged, or if either version is unknown.
func getVersionChange(h *Host, desired []Container) (from, to version, ok bool) {
	image := GetServerImage(desired)
	if image == "" || IsSameImage(image, h.Image()) {
		return nil, nil, false
	}
	from, to = parseVersion(GetImageTag(h.Image())), parseVersion(GetImageTag(image))
	if h.ProbeResult != nil {
		// The server reports the version that a floating tag resolved to.
		reported := parseVersion(h.ProbeResult.Version)
		if reported != nil && reported.compare(from) == 0 {
			from = reported
		}
	}
	return from, to, from != nil && to != nil
}

// getVersionChange refines the function of that name with DesiredVersion.
func (r *DisruptionRequest) getVersionChange() (from, to version, ok bool) {
	from, to, ok = getVersionChange(r.Host, r.DesiredContainers)
	reported := parseVersion(r.DesiredVersion)
	if reported == nil {
		return from, to, ok
	}
	var running version
	if r.Host.ProbeResult != nil {
		running = parseVersion(r.Host.ProbeResult.Version)
	}
	switch tagMatches := to != nil && to.compare(reported) == 0; {
	case !tagMatches && running != nil: // the tags do not name releases, so only the two binaries are comparable
		return running, reported, true
	case tagMatches || to == nil:
		return from, reported, from != nil
	}
	return from, to, ok
}

// breakingChange is a release that changes a default storage or wire format of a kind of group.
type breakingChange struct {
	groupKind GroupKind
	release   version
	source    string
	effect    string
}

// breakingChanges is not exhaustive, and vendor builds can differ.
var breakingChanges = []breakingChange{
	{
		groupKind: ShardGroup, release: version{23, 5}, source: "ClickHouse#42587",
		effect: "compressed marks cannot be read by 22.8 and older (compress_marks, compress_primary_key)",
	},
	{
		groupKind: ShardGroup, release: version{23, 8}, source: "ClickHouse#55153",
		effect: "sparse columns cannot be read before 23.5 (ratio_of_defaults_for_sparse_serialization)",
	},
	{
		groupKind: ShardGroup, release: version{25, 8}, source: "ClickHouse#84171",
		effect: "new compact parts cannot be read before 25.5 (write_marks_for_substreams_in_compact_parts)",
	},
	{
		groupKind: ShardGroup, release: version{25, 11}, source: "ClickHouse#89329",
		effect: "the new String format cannot be read before 25.10 " +
			"(string_serialization_version, serialization_info_version)",
	},
	{
		groupKind: ShardGroup, release: version{26, 3}, source: "ClickHouse#94859",
		effect: "going back can lose data in nested types (propagate_types_serialization_versions_to_nested_types)",
	},
	{
		groupKind: ShardGroup, release: version{26, 5}, source: "ClickHouse#113250",
		effect: "distributed queries on dotted column names fail while 26.4 and 26.5 are mixed",
	},
	{
		groupKind: EnsembleGroup, release: version{25, 10}, source: "ClickHouse#88515",
		effect: "async replication is on by default, which members older than 23.9 cannot follow",
	},
	{
		groupKind: EnsembleGroup, release: version{26, 1}, source: "ClickHouse#93886",
		effect: "more request types are on by default; pin the feature flags until every member is upgraded",
	},
}

func (c breakingChange) String() string {
	return fmt.Sprintf("from %s, %s; see %s", c.release, c.effect, c.source)
}

// findBreakingChanges returns the changes between versions a and b, in either order, that affect the groups of h.
func findBreakingChanges(h *Host, a, b version) []breakingChange {
	var found []breakingChange
	for _, change := range breakingChanges {
		if h.BelongsTo(change.groupKind) && (a.compare(change.release) < 0) != (b.compare(change.release) < 0) {
			found = append(found, change)
		}
	}
	return found
}
