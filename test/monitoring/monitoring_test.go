// Package monitoring tests the alert rules and the dashboard in docs/manifests/monitoring.
package monitoring

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/tools"
)

const (
	rulesPath     = "../../docs/manifests/monitoring/alerts.yaml"
	dashboardPath = "../../docs/manifests/monitoring/dashboard.json"
	ruleTestsPath = "testdata/alerts_test.yaml"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	assert.NoError(t, err)
	return string(text)
}

func runPromtool(t *testing.T, args ...string) {
	t.Helper()
	toolSet, err := tools.Find()
	assert.NoError(t, err)
	output, err := exec.CommandContext(t.Context(), toolSet.PromtoolPath(), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("promtool %v: %v (make tools installs it)\n%s", args, err, output)
	}
}

func TestEachAlertFiresOnItsFirstFaultAndNoneDuringAHealthyRollout(t *testing.T) {
	runPromtool(t, "test", "rules", ruleTestsPath)
	ruleTests := readFile(t, ruleTestsPath)
	for _, match := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(readFile(t, rulesPath), -1) {
		assert.Contains(t, ruleTests, `alertname="`+match[1]+`"`)
	}
}

func TestDashboardQueriesAreValidPromQL(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	assert.NoError(t, json.Unmarshal([]byte(readFile(t, dashboardPath)), &dashboard))
	var rules []map[string]string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, map[string]string{"record": "query" + strconv.Itoa(len(rules)), "expr": target.Expr})
		}
	}
	if len(rules) == 0 {
		t.Fatal("the dashboard has no query")
	}
	text, err := yaml.Marshal(map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
	assert.NoError(t, err)
	path := filepath.Join(t.TempDir(), "rules.yaml")
	assert.NoError(t, os.WriteFile(path, text, 0o600))
	runPromtool(t, "check", "rules", path)
}

// gatherLabelNames returns the label names of each metric, for an installation that has every optional series.
func gatherLabelNames(t *testing.T) map[string]sets.Set[string] {
	installation := safetytest.NewCHI(3).WithEnsemble("abc").Evaluate().Installation
	metrics := heal.NewMetrics(func() *safety.Snapshot {
		return &safety.Snapshot{Installations: []*safety.Installation{installation}}
	})
	metrics.AddInstallation(installation.Ref)
	silences := map[string]record.Silence{"": {EndTime: installation.Now.Add(time.Hour)}}
	metrics.SetStatus(installation.Ref, heal.Status{
		Record:         &record.Record{Healing: record.Healing{Silences: silences}},
		SkippedRepairs: []heal.SkippedRepair{{Cause: string(safety.DiskFull), NeedsIntervention: true}},
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics)
	families, err := registry.Gather()
	assert.NoError(t, err)
	labelsByMetric := make(map[string]sets.Set[string])
	for _, family := range families {
		labelsByMetric[family.GetName()] = sets.New[string]()
		for _, label := range family.GetMetric()[0].GetLabel() {
			labelsByMetric[family.GetName()].Insert(label.GetName())
		}
	}
	return labelsByMetric
}

var (
	selectorPattern = regexp.MustCompile(`(kubectl_clickhouse_\w+)(?:\{([^}]*)\})?`)
	matcherPattern  = regexp.MustCompile(`(\w+)(?:=|!=|!~)`)
)

func TestEveryMetricAndLabelInTheRulesAndTheDashboardIsExported(t *testing.T) {
	labelsByMetric := gatherLabelNames(t)
	for _, path := range []string{rulesPath, dashboardPath, ruleTestsPath} {
		selectors := selectorPattern.FindAllStringSubmatch(readFile(t, path), -1)
		if len(selectors) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, selector := range selectors {
			labels, isExported := labelsByMetric[selector[1]]
			assert.Equal(t, selector[1]+" of "+path+" is exported", isExported, true)
			for _, matcher := range matcherPattern.FindAllStringSubmatch(selector[2], -1) {
				assert.Equal(t, selector[1]+" has the label "+matcher[1], labels.Has(matcher[1]), true)
			}
		}
	}
}

func TestEveryExportedMetricIsDocumented(t *testing.T) {
	documentation := readFile(t, "../../docs/healing.md")
	for _, name := range slices.Sorted(maps.Keys(gatherLabelNames(t))) {
		assert.Contains(t, documentation, "`"+name[len("kubectl_clickhouse_"):]+"`")
	}
}
