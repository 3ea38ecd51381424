package record

import "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"

// storedBaseline is part of format 1. See stored.go.
type storedBaseline struct {
	Known           bool              `json:"known,omitempty"`
	TableCount      int               `json:"tables,omitempty"`
	Digest          uint64            `json:"digest,omitempty"`
	MatchesPeer     bool              `json:"likePeer,omitempty"`
	BrokenPartCount int               `json:"broken,omitempty"`
	Zxid            uint64            `json:"index,omitempty"`
	Faults          string            `json:"faults,omitempty"`
	Tables          *storedTableNames `json:"names,omitempty"`
}

type storedTableNames struct {
	Shared []string `json:"shared,omitempty"`
	Own    []string `json:"own,omitempty"`
}

func toStoredBaseline(b safety.Baseline) storedBaseline {
	return storedBaseline{
		Known: b.Known, TableCount: b.TableCount, Digest: b.Digest, MatchesPeer: b.MatchesPeer,
		BrokenPartCount: b.BrokenPartCount, Zxid: b.Zxid, Faults: string(b.Faults), Tables: (*storedTableNames)(b.Tables),
	}
}

func fromStoredBaseline(b storedBaseline) safety.Baseline {
	return safety.Baseline{
		Known: b.Known, TableCount: b.TableCount, Digest: b.Digest, MatchesPeer: b.MatchesPeer,
		BrokenPartCount: b.BrokenPartCount, Zxid: b.Zxid,
		Faults: safety.FaultSet(b.Faults), Tables: (*safety.TableNames)(b.Tables),
	}
}
