package safety

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Policy holds the user's settings for health and the rules.
type Policy struct {
	MinReadyTime    time.Duration `json:"settle"`
	MaxLag          time.Duration `json:"maxLag"`
	NotReadyTimeout time.Duration `json:"notReadyFor"`
	AllowDowntime   bool          `json:"allowDowntime,omitempty"`
	Waivers         []Waiver      `json:"waivers,omitempty"`
}

// DefaultPolicy returns the policy under which the documented guarantees hold.
func DefaultPolicy() Policy {
	return Policy{MinReadyTime: 15 * time.Second, MaxLag: time.Minute, NotReadyTimeout: 5 * time.Minute}
}

// Waiver disables one rule within a scope.
type Waiver struct {
	Rule  Rule   `json:"rule"`
	Scope string `json:"scope,omitempty"` // a host, a database.table or a data directory; empty for all
}

// ParseWaiver parses RULE or RULE=SCOPE.
func ParseWaiver(s string) (Waiver, error) {
	name, scope, hasScope := strings.Cut(s, "=")
	w := Waiver{Rule: Rule(strings.ToLower(strings.TrimSpace(name))), Scope: strings.TrimSpace(scope)}
	if !slices.Contains(ListWaivableRules(), string(w.Rule)) {
		return Waiver{}, fmt.Errorf("no rule %q can be waived; these can: %s", name, strings.Join(ListWaivableRules(), ", "))
	}
	if hasScope && w.Scope == "" {
		// An unset shell variable must not extend a waiver to every host.
		return Waiver{}, fmt.Errorf("nothing follows %q: name a host or a table, or drop the =", s)
	}
	return w, nil
}

func (w Waiver) String() string {
	if w.Scope == "" {
		return string(w.Rule)
	}
	return string(w.Rule) + "=" + w.Scope
}

// WaivesHost reports whether rule is waived for the named host, or for all hosts.
func (p Policy) WaivesHost(rule Rule, hostName string) bool {
	return p.WaivesScope(rule, "") || p.WaivesScope(rule, hostName)
}

// WaivesScope reports whether rule has a waiver with exactly this scope.
func (p Policy) WaivesScope(rule Rule, scope string) bool {
	return slices.Contains(p.Waivers, Waiver{rule, scope})
}

// WaivesBuffers reports whether volatile-data is waived for h, or for each of its Buffer tables.
func (p Policy) WaivesBuffers(h *Host) bool {
	return p.WaivesHost(VolatileData, h.Name) || !slices.ContainsFunc(h.ProbeResult.Tables.All(), func(t Table) bool {
		return t.Engine == "Buffer" && !p.WaivesTable(VolatileData, t.String())
	})
}

// IsDown reports whether h is Missing, Stuck or Crashing, or has been Sick for NotReadyTimeout.
func (p Policy) IsDown(h *Host, now time.Time) bool {
	switch h.Health.State {
	case Missing, Stuck, Crashing:
		return true
	case Sick:
		return now.Sub(h.History.SickSince) >= p.NotReadyTimeout && (!h.Health.Joining || p.WaivesHost(StartingRule, h.Name))
	default:
		return false
	}
}

// IsAvailablePeer reports whether h is serving and has been Healthy for MinReadyTime.
func (p Policy) IsAvailablePeer(h *Host, now time.Time) bool {
	return h.Health.State == Healthy && h.IsServing() && now.Sub(h.History.HealthySince) >= p.MinReadyTime
}

// IsServing reports whether the Services route traffic to h.
func (h *Host) IsServing() bool {
	return h.Pod != nil && h.Pod.Ready && h.Pod.InServices && !h.Pod.IsTerminating() && !h.HasStoppedListeners()
}
