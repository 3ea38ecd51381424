package host

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

var rewrite = flag.Bool("rewrite", false, "write the diagram in docs/architecture.md from the transition table")

func TestOnlyLoadingHasNoTimeout(t *testing.T) {
	var unbounded []Phase
	for _, spec := range table {
		if spec.timeout.check == nil && spec.timeout.description != schedulerTimeout.description {
			unbounded = append(unbounded, spec.phase)
		}
	}
	assert.Equal(t, "phases with no timeout", unbounded, []Phase{Loading})
}

func TestEveryPhaseIsReachableAndEveryTransitionLeadsToAKnownPhase(t *testing.T) {
	reached := map[Phase]bool{CheckingPreconditions: true, CleaningUp: true}
	expected := []Phase{Verified, Failed, Deferred, Released}
	for _, spec := range table {
		expected = append(expected, spec.phase)
		for _, next := range slices.AppendSeq(slices.Collect(maps.Values(spec.next)), maps.Values(spec.stage.next)) {
			reached[next] = true
		}
	}
	assert.ElementsMatch(t, "phases", slices.Collect(maps.Keys(reached)), expected)
}

func TestPackageDependsOnNoClient(t *testing.T) {
	dependencies, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{join .Deps \"\\n\"}}").Output()
	assert.NoError(t, err)
	assert.Contains(t, string(dependencies), "kubectl-clickhouse/safety")
	assert.NotContains(t, string(dependencies), "client-go", "clickhouse-go", "zookeeper", "kubectl-clickhouse/rollout")
}

func TestArchitectureDiagramMatchesTheTable(t *testing.T) {
	const path = "../../docs/architecture.md"
	page, err := os.ReadFile(path)
	assert.NoError(t, err)
	block := regexp.MustCompile("(?s)```mermaid\n.*?```")
	if *rewrite {
		page = block.ReplaceAllLiteral(page, []byte(renderDiagram()))
		assert.NoError(t, os.WriteFile(path, page, 0o600))
	}
	assert.Equal(t, "the diagram (update it with -rewrite)", string(block.Find(page)), renderDiagram())
}

// renderDiagram draws each stage as a box. An arrow from a box applies to every phase in it.
func renderDiagram() string {
	var nodes, edges strings.Builder
	writeEdges := func(from string, next transitions) {
		for _, e := range slices.Sorted(maps.Keys(next)) {
			switch {
			case from == string(startup) && next[e].isIn(startup): // these follow from the pod's status
				continue
			case e == completed:
				fmt.Fprintf(&edges, "  %s --> %s\n", from, next[e])
			default:
				fmt.Fprintf(&edges, "  %s -. %s .-> %s\n", from, e, next[e])
			}
		}
	}
	rows := slices.SortedFunc(maps.Values(table), func(a, b *row) int { return a.index - b.index })
	for i, spec := range rows {
		if i == 0 || spec.stage.name != rows[i-1].stage.name {
			fmt.Fprintf(&nodes, "  subgraph %s\n", spec.stage.name)
		}
		fmt.Fprintf(&nodes, "    %s[\"%[1]s<br>timeout: %s\"]\n", spec.phase, spec.timeout.description)
		writeEdges(string(spec.phase), spec.next)
		if i == len(rows)-1 || spec.stage.name != rows[i+1].stage.name {
			nodes.WriteString("  end\n")
			writeEdges(string(spec.stage.name), spec.stage.next)
		}
	}
	return "```mermaid\nflowchart TD\n" + nodes.String() + edges.String() + "```"
}
