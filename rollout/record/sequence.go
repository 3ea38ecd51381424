package record

import "time"

// Sequence links the rollouts that one command runs on several installations. It is zero for any other rollout.
type Sequence struct {
	Key     string    // a digest of what the command selects
	Started time.Time // distinguishes sequences with the same Key
	IsLast  bool      // the sequence is complete once this rollout is Done
}

type storedSequence struct {
	Key     string    `json:"key"`
	Started time.Time `json:"started"`
	IsLast  bool      `json:"last,omitempty"`
}

// IsSame reports whether s and other identify the same sequence.
func (s Sequence) IsSame(other Sequence) bool {
	return s.Key == other.Key && s.Started.Equal(other.Started)
}
