package plugin

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxSeparateShards is the number of shards with the same state and no details above which they share one row.
const maxSeparateShards = 6

// shardRow is a table row for one shard, or for a group of collapsed shards.
type shardRow struct {
	installation *installationReport
	shardReport
	label   string
	details []string
}

// isEmbeddedEnsemble reports whether the row repeats hosts that are in the rows of their shards.
func (row *shardRow) isEmbeddedEnsemble() bool {
	return row.installation.Ensemble != nil && row.label == row.installation.Ensemble.Name
}

// listShardRows returns every shard, worst first.
func (r *statusReport) listShardRows() []shardRow {
	var rows []shardRow
	for i := range r.Installations {
		installation := &r.Installations[i]
		for _, s := range installation.Shards {
			label := s.Cluster + "/" + s.Name
			if s.IsEnsemble {
				label = s.Cluster
			}
			rows = append(rows, shardRow{installation: installation, shardReport: s, label: label})
		}
		if ensemble := installation.Ensemble; ensemble != nil {
			rows = append(rows, shardRow{installation: installation, shardReport: *ensemble, label: ensemble.Name})
		}
	}
	for i := range rows {
		rows[i].Hosts = slices.SortedStableFunc(slices.Values(rows[i].Hosts), func(a, b hostReport) int {
			return slices.Index(safety.States, a.State) - slices.Index(safety.States, b.State)
		})
	}
	slices.SortStableFunc(rows, func(a, b shardRow) int {
		return slices.Index(safety.ShardStates, a.getDisplayState()) - slices.Index(safety.ShardStates, b.getDisplayState())
	})
	return rows
}

// printShards prints a line for each shard, and another for each host that has details.
func (r *statusReport) printShards(out io.Writer, namespace string) {
	type group struct {
		installation *installationReport
		state        safety.ShardState
	}
	hostsWithCause := make(map[*installationReport]map[string]bool)
	collapsible := make(map[group][]int)
	rows := r.listShardRows()
	for i := range rows {
		row := &rows[i]
		if hostsWithCause[row.installation] == nil {
			hostsWithCause[row.installation] = row.installation.findHostsWithSharedCause()
		}
		row.details = r.describeShard(row, hostsWithCause[row.installation])
		if len(row.details) == 0 && !row.isEmbeddedEnsemble() {
			key := group{row.installation, row.getDisplayState()}
			collapsible[key] = append(collapsible[key], i)
		}
	}
	for _, indexes := range collapsible {
		if len(indexes) <= maxSeparateShards {
			continue
		}
		totalRow := &rows[indexes[0]]
		totalRow.label = formatCount(len(indexes), "shard")
		for _, i := range indexes[1:] {
			totalRow.Healthy += rows[i].Healthy
			totalRow.Total += rows[i].Total
			totalRow.DisruptionsAllowed = min(totalRow.DisruptionsAllowed, rows[i].DisruptionsAllowed)
			rows[i].installation = nil
		}
	}

	table := [][]string{{"NAMESPACE", "NAME", "SHARD", "STATE", "HEALTHY", "SPARE", "DETAIL"}}
	for _, row := range rows {
		if row.installation == nil {
			continue
		}
		if len(row.details) == 0 {
			row.details = []string{""}
		}
		healthy := fmt.Sprintf("%d/%d", row.Healthy, row.Total)
		table = append(table, []string{
			row.installation.Namespace, row.installation.Ref.String(), row.label, string(row.getDisplayState()),
			healthy, strconv.Itoa(row.DisruptionsAllowed), row.details[0],
		})
		for _, detail := range row.details[1:] {
			table = append(table, []string{"", "", "", "", "", "", detail})
		}
	}
	r.printWithNotes(out, table, namespace)
}

// findHostsWithSharedCause returns the hosts whose state a shared cause accounts for.
func (installation *installationReport) findHostsWithSharedCause() map[string]bool {
	hosts := make(map[string]bool)
	for _, cause := range installation.Causes {
		for _, name := range cause.Hosts {
			hosts[name] = true
		}
	}
	return hosts
}

func (r *statusReport) describeShard(row *shardRow, hostsWithCause map[string]bool) []string {
	var details []string
	if row.Reason != "" {
		details = append(details, "quorum: "+row.Reason)
	}
	for _, h := range row.Hosts {
		detail := h.Name
		if h.Role != "" && (row.installation.Ensemble == nil || row.isEmbeddedEnsemble()) {
			detail += " " + string(h.Role)
		}
		if h.Undeclared {
			detail += " (no longer declared)"
		}
		switch {
		case hostsWithCause[h.Name]:
			continue
		case h.State != safety.Healthy && h.Since != nil:
			detail += " " + h.describeState(r.Time.Time)
		case h.Reason != "":
			detail += fmt.Sprintf(" %s: %s", h.State, h.Reason)
		}
		if h.RecentRestart != nil {
			detail += " (restarted " + h.RecentRestart.describe(r.Time.Time) + ")"
		}
		if detail != h.Name {
			details = append(details, detail)
		}
	}
	return details
}

// printHosts prints a line for each host.
func (r *statusReport) printHosts(out io.Writer, namespace string) {
	table := [][]string{{
		"NAMESPACE", "NAME", "SHARD", "SPARE", "HOST", "STATE", "FOR", "ROLE", "VERSION", "LAG", "RESTARTS", "NODE", "REASON",
	}}
	for _, row := range r.listShardRows() {
		if row.isEmbeddedEnsemble() {
			continue
		}
		for _, h := range row.Hosts {
			since := "-"
			if h.Since != nil {
				since = formatAge(h.Since.Time, r.Time.Time)
			}
			lag := "-"
			if h.LagSeconds != nil {
				lag = strconv.Itoa(*h.LagSeconds) + "s"
			}
			table = append(table, []string{
				row.installation.Namespace, row.installation.Ref.String(), row.label, strconv.Itoa(row.DisruptionsAllowed),
				h.Name, string(h.State), since, cmp.Or(string(h.Role), "-"), cmp.Or(h.Version, "-"),
				lag, strconv.Itoa(h.Restarts), cmp.Or(h.Node, "-"), h.Reason,
			})
		}
	}
	r.printWithNotes(out, table, namespace)
}

// printWithNotes prints table, and then the notes. It omits the NAMESPACE column if every row is in namespace.
func (r *statusReport) printWithNotes(out io.Writer, table [][]string, namespace string) {
	showNamespace := slices.ContainsFunc(r.Installations, func(installation installationReport) bool {
		return installation.Namespace != namespace
	})
	if !showNamespace {
		for i := range table {
			table[i] = table[i][1:]
		}
	}
	if r.NoHeaders { // each line is then a row
		printTable(out, table[1:])
		return
	}
	if len(table) > 1 {
		printTable(out, table)
	}
	var notes []string
	for _, installation := range r.Installations {
		name := installation.Ref.String()
		if showNamespace {
			name += " in " + installation.Namespace
		}
		for _, note := range installation.listNotes() {
			notes = append(notes, name+": "+note)
		}
	}
	if r.Probe == "pod" {
		notes = append(notes,
			"--probe pod: only pod status was read, so loading, lag, read-only tables and Raft state are unknown")
	}
	if len(notes) > 0 && len(table) > 1 {
		fmt.Fprintln(out)
	}
	for _, note := range notes {
		printLine(out, "%s", note)
	}
}

func (installation *installationReport) listNotes() []string {
	var notes []string
	if installation.Unsupported != "" {
		return []string{installation.Unsupported}
	}
	for _, finding := range installation.Findings {
		note := finding.Message
		if len(finding.Hosts) > 0 {
			note += ", on " + safety.FormatTruncatedList(finding.Hosts)
		}
		notes = append(notes, note+"; "+finding.Fix)
	}
	for _, cause := range installation.Causes {
		if len(cause.Hosts) == 0 {
			notes = append(notes, cause.Reason)
		} else {
			notes = append(notes, fmt.Sprintf("%s (%s)", cause.Reason, safety.FormatTruncatedList(cause.Hosts)))
		}
	}
	switch {
	case installation.Suspended:
		notes = append(notes, "the operator is suspended")
	case installation.Operator != safety.Completed:
		notes = append(notes, "the operator's status is "+cmp.Or(installation.Operator, "not set yet"))
	}
	if installation.Rollout != nil {
		notes = append(notes, installation.Rollout.formatSummary())
	}
	for _, silence := range installation.Silences {
		notes = append(notes, silence.String())
	}
	return notes
}
