package record

import (
	"maps"
	"slices"
	"time"
)

// Healing is the healer's state that persists across its restarts.
type Healing struct {
	Attempts map[string]Attempts // by ACTION/HOST
	Silences map[string]Silence  // by Silence.Host
}

// Attempts counts the repairs of one fault.
type Attempts struct {
	Count    int
	LastTime time.Time
	Evidence string // the pod's state and last log lines before the latest restart
}

// Silence disables the repairs of one host, or of the whole installation, until EndTime.
type Silence struct {
	Host    string    `json:"host,omitempty"` // empty for the whole installation
	EndTime time.Time `json:"until"`
	Actor   string    `json:"by,omitempty"` // empty if an earlier release set it
	Reason  string    `json:"reason,omitempty"`
}

// String describes the silence, such as "healing is silenced until TIME by ann on laptop: replacing a disk".
func (s Silence) String() string {
	text := "healing"
	if s.Host != "" {
		text += " of " + s.Host
	}
	text += " is silenced until " + s.EndTime.UTC().Format(time.RFC3339)
	if s.Actor != "" {
		text += " by " + s.Actor
	}
	if s.Reason != "" {
		text += ": " + s.Reason
	}
	return text
}

// ListSilences returns the silences that end after now, sorted by host.
func (h Healing) ListSilences(now time.Time) []Silence {
	var silences []Silence
	for _, host := range slices.Sorted(maps.Keys(h.Silences)) {
		if now.Before(h.Silences[host].EndTime) {
			silences = append(silences, h.Silences[host])
		}
	}
	return silences
}

// FindSilence returns the installation's silence, or else that of host, if it ends after now.
func (h Healing) FindSilence(host string, now time.Time) (Silence, bool) {
	for _, key := range []string{"", host} {
		if silence := h.Silences[key]; now.Before(silence.EndTime) {
			return silence, true
		}
	}
	return Silence{}, false
}
