package record

import (
	"context"
	"time"
)

// StatusReader reads a record without the lock, and detects a Running rollout whose process has exited.
type StatusReader struct {
	Store  Store
	Record *Record // as of the last call to ReadCurrent

	lastErrorTime time.Time
}

// ReadCurrent returns the current rollout, or nil. A Running rollout whose Lease is free or expired
// is returned as Paused, except within renewGracePeriod of a failed read.
func (s *StatusReader) ReadCurrent(ctx context.Context) (r *Rollout, err error) {
	defer func() {
		if err != nil {
			s.lastErrorTime = time.Now()
		}
	}()
	s.Record, err = s.Store.Load(ctx)
	if err != nil {
		return nil, err
	}
	r = s.Record.Current
	if r == nil || r.State != Running {
		return r, nil
	}
	holder, err := GetLockHolder(ctx, s.Store.Client, s.Store.Ref)
	if err != nil || holder != "" || time.Since(s.lastErrorTime) < renewGracePeriod {
		return r, err
	}
	// Read again, because the run may have ended and released the lock between the two reads.
	runner := s.Record.Runner
	s.Record, err = s.Store.Load(ctx)
	if err != nil {
		return nil, err
	}
	r = s.Record.Current
	if r != nil && r.State == Running && s.Record.Runner == runner {
		r.State, r.Reason, r.Waits = Paused, "its process has died: "+runner, nil
		r.StopReason = StopProcessDied
	}
	return r, nil
}
