package plugin

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// installationNamesTemplate implements -o name. Each line is a TARGET.
const installationNamesTemplate = `{range .installations[*]}{.kind}/{.name}{"\n"}{end}`

// outputFlags is the -o flag, which selects a table or one of kubectl's printers.
type outputFlags struct {
	flags   *genericclioptions.PrintFlags
	format  string
	printer printers.ResourcePrinter // nil for a table

	listsInstallations bool // see addListFlags
	noHeaders          bool
}

func (o *outputFlags) addFlags(cmd *cobra.Command) {
	o.flags = genericclioptions.NewPrintFlags("")
	o.flags.NamePrintFlags = nil
	o.flags.TemplatePrinterFlags.AddFlags(cmd)
	o.flags.OutputFormat = &o.format
	o.flags.OutputFlagSpecified = func() bool { return o.format != "" }
	cmd.Flags().StringVarP(&o.format, "output", "o", "",
		"Output format: wide, json, yaml, or kubectl's jsonpath, go-template and custom-columns forms")
	registerFixedCompletions(cmd, "output", "wide", "json", "yaml", "jsonpath=", "go-template=", "custom-columns=")
}

// addListFlags is addFlags for a command whose report lists installations. It adds -o name and --no-headers.
func (o *outputFlags) addListFlags(cmd *cobra.Command) {
	o.addFlags(cmd)
	o.listsInstallations = true
	output := cmd.Flags().Lookup("output")
	output.Usage = strings.Replace(output.Usage, "wide,", "wide, name,", 1)
	addNoHeadersFlag(cmd, &o.noHeaders)
}

func addNoHeadersFlag(cmd *cobra.Command, variable *bool) {
	addBoolFlag(cmd.Flags(), variable, "no-headers", "", "Omit the header row")
}

// complete validates the format and sets printer, before any request is sent.
func (o *outputFlags) complete() (err error) {
	name, template, templated := strings.Cut(o.format, "=")
	o.format = strings.ToLower(name)
	if templated {
		o.format += "=" + template
	}
	hasTemplateFlag := *o.flags.TemplatePrinterFlags.TemplateArgument != ""
	if o.format == "wide" || o.format == "table" || o.format == "" && !hasTemplateFlag {
		return nil
	}
	switch {
	case o.format == "name" && o.listsInstallations:
		o.printer, err = genericclioptions.NewJSONPathPrintFlags(installationNamesTemplate, true).ToPrinter("jsonpath")
	case strings.EqualFold(name, "custom-columns"):
		o.printer, err = newColumnPrinter(template, o.noHeaders)
	default:
		o.printer, err = o.flags.ToPrinter()
	}
	if genericclioptions.IsNoCompatiblePrinterError(err) {
		return rollout.NewUsageError("no output format %q; expected wide, json, yaml, jsonpath=..., go-template=... or "+
			"custom-columns=...", name)
	}
	if err != nil {
		return rollout.NewUsageError("%w", err)
	}
	return nil
}

// completeStream is complete for a command that streams its output.
func (o *outputFlags) completeStream() error {
	if err := o.complete(); err != nil || o.printer == nil || o.format == "json" {
		return err
	}
	return rollout.NewUsageError("-o %s cannot be streamed; use -o json, which prints one object per line", o.format)
}

func (o *outputFlags) isWide() bool { return o.format == "wide" }

// printReport prints report, a pointer to a struct, with kubectl's printer.
func (o *outputFlags) printReport(out io.Writer, report any) error {
	if columns, ok := o.printer.(*columnPrinter); ok {
		return columns.printReport(out, report)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(report)
	if err != nil {
		return err
	}
	if o.format == "json" {
		out = jsonEscaper{out}
	} else {
		escapeStrings(fields)
	}
	return o.printer.PrintObj(&unstructured.Unstructured{Object: fields}, out)
}

func newTypeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kube.ComponentName + "/v1", Kind: kind}
}

// Aliases of the formatting functions that most output uses.
var (
	escapeControlChars = text.EscapeControlChars
	formatAge          = text.FormatAge
	formatCount        = text.FormatCount
)

// printTable prints rows with kubectl's spacing.
func printTable(out io.Writer, rows [][]string) {
	var table strings.Builder
	w := printers.GetNewTabWriter(&table)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = escapeControlChars(cell)
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	w.Flush()
	for line := range strings.Lines(table.String()) {
		fmt.Fprintln(out, strings.TrimRight(line, " \n"))
	}
}

// printLine prints one line, with its control characters escaped.
func printLine(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, escapeControlChars(fmt.Sprintf(format, args...)))
}
