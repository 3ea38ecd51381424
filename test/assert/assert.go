// Package assert holds the assertions of every test in the module.
//
// A failed assertion marks the test as failed and lets it continue, except for NoError, which stops it.
// Arguments are in the order actual, expected.
package assert

import (
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
)

// T is the subset of testing.TB that the assertions use.
type T interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

var compareUnexported = cmp.Exporter(func(reflect.Type) bool { return true })

// Equal asserts that actual is deeply equal to expected, unexported fields included. A nil slice or map
// differs from an empty one, unless options has cmpopts.EquateEmpty. The failure message starts with name.
func Equal[V any](t T, name string, actual, expected V, options ...cmp.Option) {
	t.Helper()
	diff := cmp.Diff(expected, actual, cmp.Options(options), compareUnexported)
	if diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", name, diff)
	}
}

// ElementsMatch asserts that actual and expected have the same elements, equally often, in any order.
func ElementsMatch[S ~[]E, E ~string](t T, name string, actual, expected S) {
	t.Helper()
	Equal(t, name, slices.Sorted(slices.Values(actual)), slices.Sorted(slices.Values(expected)))
}

// Empty asserts that actual has no elements.
func Empty[S ~[]E, E any](t T, name string, actual S) {
	t.Helper()
	if len(actual) > 0 {
		t.Errorf("%s: actual %+v, expected no elements", name, actual)
	}
}

// Contains asserts that actual contains each of substrings.
func Contains(t T, actual string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(actual, substring) {
			t.Errorf("expected text that contains %q, actual:\n%s", substring, actual)
		}
	}
}

// NotContains asserts that actual contains none of substrings.
func NotContains(t T, actual string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if strings.Contains(actual, substring) {
			t.Errorf("expected text that does not contain %q, actual:\n%s", substring, actual)
		}
	}
}

// Matches asserts that actual matches each regular expression. ^ and $ match at line boundaries.
func Matches(t T, actual string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(actual) {
			t.Errorf("expected text that matches %#q, actual:\n%s", pattern, actual)
		}
	}
}

// NoError stops the test if err is not nil.
func NoError(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("expected no error, actual: %v", err)
	}
}

// ErrorIs asserts that errors.Is(err, expected).
func ErrorIs(t T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Errorf("expected error: %v, actual: %v", expected, err)
	}
}

// ErrorContains asserts that err is not nil and that its message contains each of substrings.
func ErrorContains(t T, err error, substrings ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("expected an error that contains %q, actual: nil", substrings)
		return
	}
	Contains(t, err.Error(), substrings...)
}
