package plugin

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

var resultFormats = []string{"table", "csv", "json"}

func parseResultFormat(text string) (string, error) {
	format := strings.Replace(normalizeValue(text), "wide", "table", 1)
	if !slices.Contains(resultFormats, format) {
		return "", errors.New("expected table, csv or json")
	}
	return format, nil
}

// resultPrinter prints the rows of several hosts. It buffers a bounded number of them.
type resultPrinter interface {
	// setColumns precedes the rows of each host. An error means that those rows cannot be printed.
	setColumns(names []string) error
	printRow(host string, values []any) error
	flush() error
}

func newResultPrinter(out io.Writer, format string, noHeaders bool) resultPrinter {
	switch format {
	case "csv":
		return &csvPrinter{out: csv.NewWriter(out), noHeaders: noHeaders}
	case "json":
		return &jsonRowPrinter{out: bufio.NewWriter(out)}
	}
	return &tablePrinter{out: bufio.NewWriter(out), noHeaders: noHeaders}
}

// formatValue returns a scalar as text, and an array, a tuple or a map as JSON.
func formatValue(value any) string {
	switch value := value.(type) {
	case nil:
		return "NULL"
	case string:
		return value
	}
	return formatJSON(value)
}

func formatJSON(value any) string {
	if number, ok := value.(json.Number); ok {
		return string(number)
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // the values of a probe.Result are always valid
	return strings.TrimSuffix(text.String(), "\n")
}

// tablePrinter aligns the rows in batches. A column never becomes narrower than it was in an earlier batch.
type tablePrinter struct {
	out       *bufio.Writer
	noHeaders bool
	columns   []string
	widths    []int
	batch     [][]string
}

func (p *tablePrinter) setColumns(names []string) error {
	if slices.Equal(names, p.columns) {
		return nil
	}
	if p.columns != nil { // hosts of different versions can have different columns
		p.batch = append(p.batch, nil)
		p.writeBatch()
	}
	p.columns, p.widths = names, make([]int, len(names)+1)
	if !p.noHeaders {
		p.addRow(append([]string{"HOST"}, names...))
	}
	return nil
}

func (p *tablePrinter) printRow(host string, values []any) error {
	const maxBatchSize = 1000
	row := append(make([]string, 0, len(values)+1), host)
	for _, value := range values {
		row = append(row, formatValue(value))
	}
	p.addRow(row)
	if len(p.batch) >= maxBatchSize {
		return p.flush()
	}
	return nil
}

func (p *tablePrinter) addRow(row []string) {
	for i := range row {
		row[i] = escapeControlChars(row[i])
		p.widths[i] = max(p.widths[i], ansi.StringWidth(row[i]))
	}
	p.batch = append(p.batch, row)
}

// writeBatch ignores errors, because out keeps the first one for flush.
func (p *tablePrinter) writeBatch() {
	const columnGap = 3
	for _, row := range p.batch {
		for i, cell := range row {
			_, _ = p.out.WriteString(cell)
			if i < len(row)-1 {
				_, _ = p.out.WriteString(strings.Repeat(" ", p.widths[i]-ansi.StringWidth(cell)+columnGap))
			}
		}
		_ = p.out.WriteByte('\n')
	}
	p.batch = p.batch[:0]
}

func (p *tablePrinter) flush() error {
	p.writeBatch()
	return p.out.Flush()
}

type csvPrinter struct {
	out       *csv.Writer
	noHeaders bool
	columns   []string
}

func (p *csvPrinter) setColumns(names []string) error {
	if p.columns != nil && !slices.Equal(names, p.columns) {
		return errors.New("its result has other columns than the first host's; name the columns, or use -o json")
	}
	if p.columns == nil && !p.noHeaders {
		header := []string{"host"}
		for _, name := range names {
			header = append(header, formatCSVField(name))
		}
		_ = p.out.Write(header) // out keeps the error for flush
	}
	p.columns = names
	return nil
}

func (p *csvPrinter) printRow(host string, values []any) error {
	row := append(make([]string, 0, len(values)+1), host)
	for _, value := range values {
		row = append(row, formatCSVField(value))
	}
	return p.out.Write(row)
}

func (p *csvPrinter) flush() error {
	p.out.Flush()
	return p.out.Error()
}

// formatCSVField prefixes an apostrophe to a string that a spreadsheet would evaluate as a formula.
func formatCSVField(value any) string {
	if value == nil {
		return `\N` // as in ClickHouse's own CSV
	}
	field := escapeAsUnicode(formatValue(value))
	_, isString := value.(string)
	if isString && strings.IndexAny(strings.TrimSpace(field), "=+-@") == 0 {
		return "'" + field
	}
	return field
}

// jsonRowPrinter nests the columns under "row", so that a column may be named host. It keeps their order.
type jsonRowPrinter struct {
	out  *bufio.Writer
	keys []string
}

func (p *jsonRowPrinter) setColumns(names []string) error {
	p.keys = nil
	for _, name := range names {
		p.keys = append(p.keys, formatJSON(name))
	}
	return nil
}

func (p *jsonRowPrinter) printRow(host string, values []any) error {
	members := make([]string, len(values))
	for i, value := range values {
		members[i] = p.keys[i] + ":" + formatJSON(value)
	}
	_, err := fmt.Fprintf(jsonEscaper{p.out}, `{"host":%s,"row":{%s}}`+"\n", formatJSON(host), strings.Join(members, ","))
	return err
}

func (p *jsonRowPrinter) flush() error { return p.out.Flush() }
