package safety_test

import (
	"testing"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
)

func TestCheckIntactComparesHostWithItsBaseline(t *testing.T) {
	newTwoTableCHI := func() *Builder { return NewCHI(2).WithAll(SetTables("events", "users")) }
	for _, c := range []struct {
		name            string
		before, after   *Builder
		brokenPartCount int // after the restart; the baseline has 2
		expected        expectedResult
	}{
		{"unchanged", newTwoTableCHI(), newTwoTableCHI(), 2, allowed},
		{"a table was created", newTwoTableCHI(), newTwoTableCHI().With("a", AddTable("new", "Log")), 2, allowed},
		{"a table was dropped everywhere", newTwoTableCHI(), newTwoTableCHI().WithAll(SetTables("events")), 2, allowed},
		{
			"a table is lost", newTwoTableCHI(), newTwoTableCHI().With("a", SetTables("events")), 2,
			expectDenied(Indeterminate, "db.users is missing"),
		},
		{
			"empty, and the peer is unresponsive", newTwoTableCHI(),
			newTwoTableCHI().With("a", SetTables()).With("b", ClosePort), 2,
			expectDenied(Indeterminate, "tables db.events, db.users are missing"),
		},
		{
			"an only replica is empty", NewCHI(1), NewCHI(1).WithAll(SetTables()), 2,
			expectDenied(Indeterminate, "--waive intact=a"),
		},
		{
			"as many tables, but others", newTwoTableCHI(), newTwoTableCHI().With("a", SetTables("events", "other")), 2,
			expectDenied(Indeterminate, "db.users is missing"),
		},
		{
			"a table of its own is lost", newTwoTableCHI().With("a", AddTable("own", "Log")), newTwoTableCHI(), 2,
			expectDenied(Indeterminate, "db.own is missing"),
		},
		{
			"one table is lost, and two are created", newTwoTableCHI(),
			newTwoTableCHI().With("a", SetTables("events")).WithAll(AddTable("x", "Log"), AddTable("y", "Log")), 2,
			expectDenied(Indeterminate, "table db.users is missing"),
		},
		{
			"a table was dropped everywhere, and the peer has one of its own",
			newTwoTableCHI().With("b", AddTable("own", "Log")),
			newTwoTableCHI().WithAll(SetTables("events")).With("b", AddTable("own", "Log")), 2, allowed,
		},
		{
			"a table was renamed everywhere, and the host has one of its own",
			newTwoTableCHI().With("a", AddTable("own", "Log")),
			newTwoTableCHI().WithAll(SetTables("events", "people")).With("a", AddTable("own", "Log")), 2, allowed,
		},
		{
			"a table was replaced with another engine", newTwoTableCHI().WithAll(AddTable("model", "Log")),
			newTwoTableCHI().With("a", AddTable("model", "View")).With("b", AddTable("model", "Log")), 2, allowed,
		},
		{
			"an only replica dropped a table with the other shards", NewCHI(1, 1).WithAll(SetTables("events", "users")),
			NewCHI(1, 1), 2, allowed,
		},
		{
			"an only replica lost a table that the other shards have", NewCHI(1, 1).WithAll(SetTables("events", "users")),
			NewCHI(1, 1).With("b", SetTables("events", "users")), 2, expectDenied(Indeterminate, "db.users is missing"),
		},
		{
			"a follower replays its log", NewCHK(3).With("a", SetRole(Follower)),
			NewCHK(3).With("a", SetRole(Follower), SetZxid(7)), 2, expectDenied(Transient, "to zxid 0x7 of 0x64"),
		},
		{"new broken parts", newTwoTableCHI(), newTwoTableCHI(), 5, expectDenied(Indeterminate, "3 more broken")},
		{"fewer broken parts", newTwoTableCHI(), newTwoTableCHI(), 0, allowed},
		{"it was down, so nothing is known", newTwoTableCHI().With("a", EnterCrashLoop), newTwoTableCHI(), 5, allowed},
		{"a member's zxid advanced", NewCHK(3), NewCHK(3).With("a", SetZxid(101)), 2, allowed},
		{
			"a member's zxid regressed", NewCHK(3), NewCHK(3).With("a", SetZxid(1)), 2,
			expectDenied(Indeterminate, "from 0x64 to 0x1"),
		},
		{
			"a down member's zxid regressed", NewCHK(3).Advance(0).With("a", EnterCrashLoop), NewCHK(3).With("a", SetZxid(1)), 2,
			expectDenied(Indeterminate, "regressed"),
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			before, after := c.before.Evaluate(), c.after.Evaluate()
			baseline := NewBaseline(before.Installation, before.Host("a"), 2)
			c.expected.assertMatches(t, "intact", baseline.CheckIntact(after.Installation, after.Host("a"), c.brokenPartCount))
		})
	}
}

func TestBaselineWithoutTableNamesIsComparedWithThePeers(t *testing.T) {
	before := NewCHI(2).WithAll(SetTables("events", "users")).Evaluate()
	baseline := NewBaseline(before.Installation, before.Host("a"), 0)
	baseline.Tables = nil
	for _, c := range []struct {
		after    *Builder
		expected expectedResult
	}{
		{NewCHI(2), allowed},
		{NewCHI(2).WithAll(SetTables("events", "users")).With("a", AddTable("x", "Log")), allowed},
		{
			NewCHI(2).With("b", SetTables("events", "users")).WithAll(AddTable("x", "Log"), AddTable("y", "Log")),
			expectDenied(Indeterminate, "3 tables are not the 2"),
		},
		{NewCHI(2).With("b", ClosePort), expectDenied(Indeterminate, "1 tables are not the 2")},
	} {
		c.after.Evaluate()
		c.expected.assertMatches(t, "intact", baseline.CheckIntact(c.after.Installation, c.after.Host("a"), 0))
	}
}
