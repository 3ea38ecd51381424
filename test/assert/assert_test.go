package assert_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// recorder implements assert.T and stores the failure messages.
type recorder struct{ output string }

func (*recorder) Helper()                             {}
func (r *recorder) Errorf(format string, args ...any) { r.output += fmt.Sprintf(format, args...) }
func (r *recorder) Fatalf(format string, args ...any) { r.Errorf("fatal: "+format, args...) }

func TestAssertionsPassOnExpectedValues(t *testing.T) {
	type point struct{ x int }
	wrapped := fmt.Errorf("read: %w", io.EOF)
	assert.Equal(t, "unexported field", point{1}, point{1})
	assert.Equal(t, "option", []int{}, nil, cmpopts.EquateEmpty())
	assert.ElementsMatch(t, "order", []string{"b", "a"}, []string{"a", "b"})
	assert.ElementsMatch(t, "empty", []string{}, nil)
	assert.Empty(t, "empty", []int{})
	assert.Contains(t, "abc", "a", "bc")
	assert.NotContains(t, "abc", "d")
	assert.Matches(t, "a\nb\nc", "^b$")
	assert.NoError(t, nil)
	assert.ErrorIs(t, wrapped, io.EOF)
	assert.ErrorContains(t, wrapped, "read", "EOF")
}

func TestAssertionsReportUnexpectedValues(t *testing.T) {
	type point struct{ x int }
	for _, c := range []struct {
		expectedOutput string
		run            func(assert.T)
	}{
		{"point (-expected +actual)", func(t assert.T) { assert.Equal(t, "point", point{1}, point{2}) }},
		{"nil slice (", func(t assert.T) { assert.Equal(t, "nil slice", []int{}, nil) }},
		{"hosts (", func(t assert.T) { assert.ElementsMatch(t, "hosts", []string{"a", "a"}, []string{"a"}) }},
		{"rows: actual [1]", func(t assert.T) { assert.Empty(t, "rows", []int{1}) }},
		{`contains "d", actual:` + "\nabc", func(t assert.T) { assert.Contains(t, "abc", "a", "d") }},
		{`does not contain "b"`, func(t assert.T) { assert.NotContains(t, "abc", "d", "b") }},
		{"matches `^b`", func(t assert.T) { assert.Matches(t, "abc", "^a", "^b") }},
		{"fatal: expected no error, actual: EOF", func(t assert.T) { assert.NoError(t, io.EOF) }},
		{"EOF, actual: <nil>", func(t assert.T) { assert.ErrorIs(t, nil, io.EOF) }},
		{"actual: nil", func(t assert.T) { assert.ErrorContains(t, nil) }},
		{`contains "timeout"`, func(t assert.T) { assert.ErrorContains(t, io.EOF, "timeout") }},
	} {
		var r recorder
		c.run(&r)
		if !strings.Contains(r.output, c.expectedOutput) {
			t.Errorf("actual output %q, expected it to contain %q", r.output, c.expectedOutput)
		}
	}
}
