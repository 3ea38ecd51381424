package safety_test

import (
	"strings"
	"testing"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestZeroValuesDoNotAllow(t *testing.T) {
	if (RuleResult{}).IsPermitted() || (Quorum{}).Status == Allowed || (Termination{}).Status == StopConfirmed {
		t.Error("a zero RuleResult, Quorum or Termination permits a disruption")
	}
	for _, results := range []RuleResults{nil, {{}}, {{Decision: Allowed}, {}}} {
		if _, blocked := results.FindBlockingResult(); !blocked {
			t.Errorf("%#v has no blocking result", results)
		}
	}
	builder := NewCHI(2)
	s, h := builder.Installation.FindHost("a")
	request := DisruptionRequest{Installation: builder.Installation, Shard: s, Host: h}
	if _, blocked := request.EvaluateRules().FindBlockingResult(); !blocked {
		t.Error("no rule blocks a host whose health was never evaluated")
	}
	quorum := new(Installation).Quorum()
	if quorum.Status == Allowed {
		t.Errorf("an ensemble of no members has a quorum: %+v", quorum)
	}
}

func TestNoRuleBlocksAHealthyInstallation(t *testing.T) {
	for _, builder := range []*Builder{
		NewCHI(2, 3).WithKeeper(NewCHK(3)), NewCHI(2).UpgradeTo("25.4.1.1"), NewCHK(3).WithClient(NewCHI(2)),
		newEmbeddedKeeper(),
	} {
		for _, h := range builder.Installation.Hosts() {
			if r, blocked := builder.NewRequest(h.Name).EvaluateRules().FindBlockingResult(); blocked {
				t.Errorf("%s of %s: %s", h.Name, builder.Installation.Ref, r)
			}
		}
	}
}

func TestFindBlockingResultReturnsTheMostPersistent(t *testing.T) {
	builder := NewCHI(2).With("a", StartBackup, FillMemoryTables("db.x")).With("b", SetLoadJobs(1))
	for _, expected := range []Rule{VolatileData, Backup, LastReplica} { // Permanent, Indeterminate, Transient
		if actual, blocked := builder.NewRequest("a").EvaluateRules().
			FindBlockingResult(); !blocked || actual.Rule != expected {
			t.Fatalf("blocking result = %s, expected rule %s", actual, expected)
		}
		builder.WithWaiver(expected, "a")
	}
	if actual, blocked := builder.NewRequest("a").EvaluateRules().FindBlockingResult(); blocked {
		t.Errorf("blocking result = %s, expected none with every rule waived", actual)
	}
}

// These names are stored in records and used in scripts.
func TestWaivableNamesAreStable(t *testing.T) {
	expected := strings.Fields(`backup cannot-return disruption-budget downgrade hooks insert-quorum intact keeper-down
		last-replica operator-armed operator-busy peer-behind pending-edits quorum sessions starting version-skew
		volatile-data`)
	assert.Equal(t, "waivable rules", ListWaivableRules(), expected)
}

func TestParseWaiverNormalizesAndValidates(t *testing.T) {
	for text, expected := range map[string]string{
		"quorum":                   "quorum",
		"Last-Replica = chi-a-0-0": "last-replica=chi-a-0-0",
		"peer-behind=DB.Events":    "peer-behind=DB.Events",
		"peer-behind=db.a=b":       "peer-behind=db.a=b",
	} {
		waiver, err := ParseWaiver(text)
		assert.NoError(t, err)
		assert.Equal(t, text, waiver.String(), expected)
	}
	for text, expected := range map[string]string{
		"":           "these can: backup, ",
		"qourum":     `no rule "qourum"`,
		"stale-view": "no rule",
		"stopped":    "no rule",
		"quorum=":    "nothing follows",
		"quorum =":   "nothing follows",
	} {
		_, err := ParseWaiver(text)
		assert.ErrorContains(t, err, expected)
	}
}

func TestBufferedRowsMayBeLostOnlyIfEveryBufferIsWaived(t *testing.T) {
	for scopes, expected := range map[string]bool{"": true, "a": true, "b": false, "db.x": false, "db.x,db.y": true} {
		builder := NewCHI(2).With("a", AddTable("x", "Buffer"), AddTable("y", "Buffer"))
		for scope := range strings.SplitSeq(scopes, ",") {
			builder.WithWaiver(VolatileData, scope)
		}
		assert.Equal(t, "WaivesBuffers with scopes "+scopes, builder.Policy.WaivesBuffers(builder.Host("a")), expected)
	}
}
