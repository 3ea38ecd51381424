package record

import "time"

type storedAuditEntry struct {
	Time       time.Time   `json:"time"`
	Action     AuditAction `json:"action"`
	Actor      string      `json:"by,omitempty"`
	Reason     string      `json:"reason,omitempty"`
	Flags      []string    `json:"flags,omitempty"`
	StopReason StopReason  `json:"stopReason,omitempty"`
	Message    string      `json:"message,omitempty"`
}

func toStoredAuditLog(log AuditLog) []storedAuditEntry {
	return convertSlice(log, func(e AuditEntry) storedAuditEntry { return storedAuditEntry(e) })
}

func fromStoredAuditLog(log []storedAuditEntry) AuditLog {
	return convertSlice(log, func(e storedAuditEntry) AuditEntry { return AuditEntry(e) })
}
