package plugin

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestResultPrintersKeepServerTextInert(t *testing.T) {
	for format, expected := range map[string]string{
		"table": "HOST   n    =text\na      -1   =1+1\nb      2    \ufffd[2J \ufffd\nb      3    NULL\n",
		"csv":   "host,n,'=text\na,-1,'=1+1\nb,2,\"\\u001b[2J\n\\u202e\"\nb,3,\\N\n",
		"json": `{"host":"a","row":{"n":-1,"=text":"=1+1"}}` + "\n" + `{"host":"b","row":{"n":2,"=text":"\u001b[2J\n\u202e"}}` +
			"\n" + `{"host":"b","row":{"n":3,"=text":null}}` + "\n",
	} {
		var out strings.Builder
		printer := newResultPrinter(&out, format, false)
		assert.NoError(t, printer.setColumns([]string{"n", "=text"}))
		assert.NoError(t, printer.printRow("a", []any{json.Number("-1"), "=1+1"}))
		assert.NoError(t, printer.setColumns([]string{"n", "=text"}))
		assert.NoError(t, printer.printRow("b", []any{json.Number("2"), "\x1b[2J\n\u202e"}))
		assert.NoError(t, printer.printRow("b", []any{json.Number("3"), nil}))
		assert.NoError(t, printer.flush())
		assert.Equal(t, format, out.String(), expected)
	}
}

func TestHostsWithDifferentColumnsGetANewHeaderOrAnError(t *testing.T) {
	var out strings.Builder
	table, csv := newResultPrinter(&out, "table", false), newResultPrinter(new(strings.Builder), "csv", false)
	for _, printer := range []resultPrinter{table, csv} {
		assert.NoError(t, printer.setColumns([]string{"x"}))
		assert.NoError(t, printer.printRow("a", []any{"1"}))
	}
	assert.ErrorContains(t, csv.setColumns([]string{"x", "y"}), "other columns")
	assert.NoError(t, table.setColumns([]string{"x", "y"}))
	assert.NoError(t, table.printRow("b", []any{"1", "2"}))
	assert.NoError(t, table.flush())
	assert.Equal(t, "table", out.String(), "HOST   x\na      1\n\nHOST   x   y\nb      1   2\n")
}
