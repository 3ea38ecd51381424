package plugin

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	maxDescribedEvents = 10
	maxDescribedTables = 20
)

// describeReport is the output of `describe -o json`.
type describeReport struct {
	metav1.TypeMeta   `json:",inline"`
	Time              metav1.Time     `json:"time"`
	Installation      safety.Ref      `json:"installation"`
	Host              hostReport      `json:"host"`
	Pod               string          `json:"pod,omitempty"`
	Groups            []shardReport   `json:"groups"`
	Diagnosis         []safety.Advice `json:"diagnosis,omitempty"`
	Rules             []ruleReport    `json:"rules"`
	Tables            []tableReport   `json:"tables,omitempty"` // those that are read-only or behind
	Events            []eventReport   `json:"events,omitempty"` // newest first
	LogErrors         []string        `json:"logErrors,omitempty"`
	PreviousLogErrors []string        `json:"previousLogErrors,omitempty"`
	Warnings          []string        `json:"warnings,omitempty"`
}

type ruleReport struct {
	Name     safety.Rule `json:"name"`
	Decision string      `json:"decision"`
	Evidence string      `json:"evidence,omitempty"`
	Fix      string      `json:"fix,omitempty"`
}

type tableReport struct {
	Name  string `json:"name"`
	State string `json:"state"`
	Error string `json:"error,omitempty"`
}

type eventReport struct {
	Time    metav1.Time `json:"time"`
	Warning bool        `json:"warning,omitempty"`
	Reason  string      `json:"reason"`
	Message string      `json:"message"`
}

// newDescribeReport describes request.Host. completeFix is applied to each fix.
func newDescribeReport(
	request safety.DisruptionRequest, evidence *hostEvidence, completeFix func(string) string,
) *describeReport {
	installation, h := request.Installation, request.Host
	shard := newShardReport(installation, request.Shard)
	report := &describeReport{
		TypeMeta: newTypeMeta("Host"), Time: metav1.NewTime(installation.Now), Installation: installation.Ref,
		Host: shard.Hosts[slices.Index(request.Shard.Hosts, h)], Groups: []shardReport{shard},
		LogErrors: evidence.logErrors, PreviousLogErrors: evidence.previousErrors, Warnings: evidence.listWarnings(),
	}
	if h.IsReplica && h.IsMember {
		report.Groups = append(report.Groups, *newEnsembleReport(installation))
	}
	if h.Pod != nil {
		report.Pod = h.Pod.Name
	}
	for _, advice := range installation.DiagnoseHost(h, evidence.summarize(h)) {
		advice.Fix = completeFix(advice.Fix)
		report.Diagnosis = append(report.Diagnosis, advice)
	}
	for _, result := range request.EvaluateRules() {
		rule := ruleReport{result.Rule, result.Decision.String(), result.Evidence, completeFix(result.Fix)}
		if result.Waived {
			rule.Decision = "waived"
		}
		report.Rules = append(report.Rules, rule)
	}
	for _, status := range h.ReplicaStatuses() {
		report.Tables = append(report.Tables, tableReport{status.Table, status.DescribeState(), status.FetchError})
	}
	for _, event := range evidence.events[:min(len(evidence.events), maxDescribedEvents)] {
		report.Events = append(report.Events,
			eventReport{metav1.NewTime(event.Time), event.IsWarning, event.Reason, event.Message})
	}
	return report
}

func (r *describeReport) printText(out io.Writer) {
	r.printFields(out)
	for _, advice := range r.Diagnosis {
		fmt.Fprintln(out)
		printField(out, "Cause", advice.Cause)
		printField(out, "Fix", advice.Fix)
	}
	r.printRules(out)

	var tables, events [][]string
	for _, table := range r.Tables[:min(len(r.Tables), maxDescribedTables)] {
		tables = append(tables, []string{table.Name, table.State, table.Error})
	}
	if len(r.Tables) > maxDescribedTables {
		tables = append(tables, []string{fmt.Sprintf("and %d more", len(r.Tables)-maxDescribedTables)})
	}
	for _, event := range r.Events {
		events = append(events, []string{formatAge(event.Time.Time, r.Time.Time), event.Reason, event.Message})
	}
	printSection(out, "Tables that are read-only or behind", tables)
	printSection(out, "Events", events)
	printSection(out, "Last errors in its log", slices.Collect(slices.Chunk(r.LogErrors, 1)))
	printSection(out, "Last errors in its previous log", slices.Collect(slices.Chunk(r.PreviousLogErrors, 1)))
	printSection(out, "Warnings", slices.Collect(slices.Chunk(r.Warnings, 1)))
}

func (r *describeReport) printFields(out io.Writer) {
	h := r.Host
	printField(out, "Host", fmt.Sprintf("%s of %s in namespace %s", h.Name, r.Installation, r.Installation.Namespace))
	printField(out, "State", h.describeState(r.Time.Time))
	if h.Role != "" {
		printField(out, "Role", string(h.Role))
	}
	for _, group := range r.Groups {
		label, name := "Shard", group.Cluster+"/"+group.Name+" is "
		if group.IsEnsemble {
			label, name = "Ensemble", ""
		}
		printField(out, label, fmt.Sprintf("%s%s, %d of %d healthy, %s allowed",
			name, group.getDisplayState(), group.Healthy, group.Total, formatCount(group.DisruptionsAllowed, "disruption")))
	}
	if h.LagSeconds != nil && !r.Groups[0].IsEnsemble {
		printField(out, "Lag", fmt.Sprintf("%ds", *h.LagSeconds))
	}
	printField(out, "Version", fmt.Sprintf("%s, image %s", cmp.Or(h.Version, "unknown"), cmp.Or(h.Image, "unknown")))
	if r.Pod == "" {
		return
	}
	printField(out, "Pod", fmt.Sprintf("%s on node %s", r.Pod, cmp.Or(h.Node, "(none yet)")))
	restarts := fmt.Sprint(h.Restarts)
	if h.RecentRestart != nil {
		restarts += ", last " + h.RecentRestart.describe(r.Time.Time)
	}
	printField(out, "Restarts", restarts)
}

// printRules prints the rules that do not allow a restart of the host.
func (r *describeReport) printRules(out io.Writer) {
	var rows [][]string
	for _, rule := range r.Rules {
		if rule.Decision != safety.Allowed.String() {
			detail := strings.TrimSuffix(rule.Evidence+"; "+rule.Fix, "; ")
			rows = append(rows, []string{string(rule.Name), rule.Decision, detail})
		}
	}
	if len(rows) == 0 {
		printLine(out, "")
		printField(out, "Rules", fmt.Sprintf("all %d allow a restart", len(r.Rules)))
	}
	printSection(out, "Rules that do not allow a restart", rows)
}

func printField(out io.Writer, name, value string) { printLine(out, "%-10s%s", name+":", value) }

// printSection prints an indented table, or nothing if it has no rows.
func printSection(out io.Writer, title string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(out, "\n%s:\n", title)
	indented := make([][]string, len(rows))
	for i, row := range rows {
		indented[i] = append([]string{"  " + row[0]}, row[1:]...)
	}
	printTable(out, indented)
}
