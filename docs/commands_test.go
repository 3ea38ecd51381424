// Package docs generates commands.md from the commands, and checks that it is current.
package docs

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/plugin"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

var rewrite = flag.Bool("rewrite", false, "regenerate commands.md")

func newRootCommand() *cobra.Command {
	return plugin.NewCommand(genericiooptions.NewTestIOStreamsDiscard())
}

func TestCommandReferenceIsCurrent(t *testing.T) {
	const page = "commands.md"
	expected := renderReference(newRootCommand())
	if *rewrite {
		assert.NoError(t, os.WriteFile(page, []byte(expected), 0o644))
	}
	actual, err := os.ReadFile(page)
	assert.NoError(t, err)
	assert.Equal(t, page+" (make docs updates it)", string(actual), expected)
}

// Scripts depend on these names, so removing or renaming one must fail a test.
func TestPromisedCommandsAndFlagsExist(t *testing.T) {
	const (
		health = "max-lag not-ready-for probe connect sql-user sql-secret sql-ca-file output "
		rules  = health + "settle waive allow-downtime "
		run    = rules + "dry-run yes max-unavailable soak pause-after-canary max-failures drain-timeout stop-timeout " +
			"blocked-timeout timeout force-delete check-sql wait "
		selectors = "clickhouse-cluster shard replica host node started-before "
	)
	for path, flags := range map[string]string{
		"status":          health + "all-namespaces namespace context kubeconfig cluster user",
		"check":           rules + "all-namespaces",
		"heal":            rules + "all-namespaces watch dry-run",
		"tui":             "all-namespaces",
		"rollout":         run + selectors + "image",
		"rollout restart": run + selectors,
		"rollout resume":  run,
		"rollout undo":    run,
		"rollout status":  "output",
		"rollout history": "output",
		"rollout pause":   "",
		"rollout abort":   "",
		"version":         "",
		"completion":      "",
	} {
		cmd, rest, err := newRootCommand().Find(strings.Fields(path))
		if err != nil || len(rest) > 0 {
			t.Errorf("no command %q", path)
			continue
		}
		if cmd.Example == "" {
			t.Errorf("%s has no example", path)
		}
		for name := range strings.FieldsSeq(flags) {
			if cmd.Flag(name) == nil {
				t.Errorf("%s has no --%s", path, name)
			}
		}
	}
}

func TestHelpExamplesParse(t *testing.T) {
	for _, cmd := range listCommands(newRootCommand()) {
		for line := range strings.Lines(cmd.Example) {
			example, ok := strings.CutPrefix(strings.TrimSpace(line), "kubectl clickhouse ")
			if !ok {
				continue
			}
			found, args, err := newRootCommand().Find(strings.Fields(example))
			if err == nil {
				err = found.ParseFlags(args)
			}
			if err != nil {
				t.Errorf("%s: %v", example, err)
			}
		}
	}
}

// listCommands returns cmd and its descendants, in the order of the help.
func listCommands(cmd *cobra.Command) []*cobra.Command {
	commands := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			commands = append(commands, listCommands(sub)...)
		}
	}
	return commands
}

func renderReference(root *cobra.Command) string {
	var page strings.Builder
	fmt.Fprintf(&page, "<!-- Written by `make docs` from the commands' help. -->\n# Commands\n\n%s\n\n", root.Long)
	page.WriteString("All of kubectl's connection flags work too, such as `-n` and `--context`.\n\n")
	page.WriteString("| Command | Does |\n|---|---|\n")
	commands := listCommands(root)[1:]
	getName := func(cmd *cobra.Command) string { return strings.TrimPrefix(cmd.CommandPath(), root.CommandPath()+" ") }
	for _, cmd := range commands {
		fmt.Fprintf(&page, "| [`%s`](#%s) | %s |\n", getName(cmd), strings.ReplaceAll(getName(cmd), " ", "-"), cmd.Short)
	}
	for _, cmd := range commands {
		fmt.Fprintf(&page, "\n## %s\n\n`%s`\n\n", getName(cmd), cmd.UseLine())
		if cmd.Long == "" {
			cmd.Long = cmd.Short + "."
		}
		example := strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n")
		fmt.Fprintf(&page, "%s\n\n```sh\n%s\n```\n", cmd.Long, example)
		page.WriteString(renderFlagTable(cmd))
	}
	return page.String()
}

// renderFlagTable omits the flags that a subcommand has in common with its parent.
func renderFlagTable(cmd *cobra.Command) string {
	var rows, shared []string
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		inParent := cmd.Parent().LocalNonPersistentFlags().Lookup(f.Name)
		if inParent != nil && renderFlagRow(inParent) == renderFlagRow(f) {
			shared = append(shared, "`--"+f.Name+"`")
		} else {
			rows = append(rows, renderFlagRow(f))
		}
	})
	var text string
	if len(rows) > 0 {
		text = "\n| Flag | Default | Meaning |\n|---|---|---|\n" + strings.Join(rows, "")
	}
	if len(shared) > 0 {
		text += fmt.Sprintf("\nAs for [`%s`](#%[1]s): %s.\n", cmd.Parent().Name(), strings.Join(shared, ", "))
	}
	return text
}

func renderFlagRow(f *pflag.Flag) string {
	form, value := "--"+f.Name, f.DefValue
	if f.Shorthand != "" {
		form = "-" + f.Shorthand + ", " + form
	}
	placeholder, usage := pflag.UnquoteUsage(f)
	if f.NoOptDefVal == "" {
		form += " " + placeholder
	}
	if value == "false" || value == "[]" {
		value = ""
	}
	cell := strings.NewReplacer("|", `\|`, "\n", " ").Replace
	return fmt.Sprintf("| `%s` | %s | %s |\n", cell(form), cell(value), cell(usage))
}
