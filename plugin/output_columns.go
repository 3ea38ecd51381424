package plugin

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/jsonpath"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// tabularReport is a report that has several rows for -o custom-columns. Any other report is one row.
type tabularReport interface {
	// listRows returns pointers to structs.
	listRows() []any
}

// columnPrinter prints -o custom-columns, with kubectl's syntax.
type columnPrinter struct {
	headers   []string
	paths     []*jsonpath.JSONPath
	noHeaders bool
}

func newColumnPrinter(spec string, noHeaders bool) (*columnPrinter, error) {
	p := &columnPrinter{noHeaders: noHeaders}
	for column := range strings.SplitSeq(spec, ",") {
		header, expression, _ := strings.Cut(column, ":")
		expression = strings.TrimPrefix(strings.Trim(expression, "{} "), ".")
		if expression == "" {
			return nil, errors.New("expected custom-columns=HEADER:.field[,HEADER:.field...]")
		}
		path := jsonpath.New(header).AllowMissingKeys(true)
		if err := path.Parse("{." + expression + "}"); err != nil {
			return nil, fmt.Errorf("custom column %q: %w", header, err)
		}
		p.headers, p.paths = append(p.headers, header), append(p.paths, path)
	}
	return p, nil
}

// PrintObj prints one row for each item of an unstructured list.
func (p *columnPrinter) PrintObj(obj runtime.Object, out io.Writer) error {
	var table [][]string
	if !p.noHeaders {
		table = append(table, p.headers)
	}
	for _, item := range obj.(*unstructured.UnstructuredList).Items {
		row := make([]string, len(p.paths))
		for i, path := range p.paths {
			results, err := path.FindResults(item.Object)
			if err != nil {
				return err
			}
			var values []string
			for _, value := range results[0] {
				values = append(values, formatValue(value.Interface()))
			}
			row[i] = strings.Join(values, ",")
			if len(values) == 0 {
				row[i] = "<none>"
			}
		}
		table = append(table, row)
	}
	printTable(out, table)
	return nil
}

func (p *columnPrinter) printReport(out io.Writer, report any) error {
	rows := []any{report}
	if tabular, ok := report.(tabularReport); ok {
		rows = tabular.listRows()
	}
	var list unstructured.UnstructuredList
	for _, row := range rows {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(row)
		if err != nil {
			return err
		}
		list.Items = append(list.Items, unstructured.Unstructured{Object: fields})
	}
	return p.PrintObj(&list, out)
}

// rowOwner is the fields that name a row's installation.
type rowOwner struct {
	Namespace    string `json:"namespace"`
	Installation string `json:"installation"`
}

func newRowOwner(ref safety.Ref) rowOwner { return rowOwner{ref.Namespace, ref.String()} }

// listRows returns one row for each host.
func (r *statusReport) listRows() []any {
	type row struct {
		rowOwner   `json:",inline"`
		hostReport `json:",inline"`
		Cluster    string `json:"cluster"`
		Shard      string `json:"shard"`
	}
	var rows []any
	for _, installation := range r.Installations {
		for _, s := range installation.Shards {
			for _, h := range s.Hosts {
				rows = append(rows, &row{newRowOwner(installation.Ref), h, s.Cluster, s.Name})
			}
		}
	}
	return rows
}

// listRows returns one row for each finding.
func (r *checkReport) listRows() []any {
	type row struct {
		rowOwner       `json:",inline"`
		safety.Finding `json:",inline"`
	}
	var rows []any
	for _, installation := range r.Installations {
		for _, finding := range installation.Findings {
			rows = append(rows, &row{newRowOwner(installation.Ref), finding})
		}
	}
	return rows
}

// listRows returns one row for each rollout.
func (r *historyReport) listRows() []any {
	rows := make([]any, len(r.Rollouts))
	for i, rollout := range r.Rollouts {
		rows[i] = rollout
	}
	return rows
}
