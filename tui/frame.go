package tui

import (
	"context"
	"maps"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// minFrameInterval limits the frame rate of a busy fleet. maxFrameInterval keeps displayed ages current.
	minFrameInterval = 250 * time.Millisecond
	maxFrameInterval = time.Second
	probeStartDelay  = 50 * time.Millisecond

	recordPollInterval = 500 * time.Millisecond
	// runnerPollInterval is the interval at which a running rollout is read while its record is unchanged.
	// Only such a read detects that its process has exited.
	runnerPollInterval = 5 * time.Second
)

// frame is the cluster state that the model renders.
type frame struct {
	safety.Snapshot
	rollouts map[safety.Ref]rolloutProgress
}

// rolloutProgress is an installation's latest rollout, whichever process runs it.
type rolloutProgress struct {
	*record.Rollout        // nil if there has been none
	stopping        bool   // a pause or an abort has been requested
	readError       string // why the record could not be read
	healing         record.Healing
}

func (f *frame) findInstallation(ref safety.Ref) *safety.Installation {
	for _, installation := range f.Installations {
		if installation.Ref == ref {
			return installation
		}
	}
	return nil
}

// frameSource builds frames from the observer's snapshots and the records.
type frameSource struct {
	client   *kube.Client
	observer *observe.Observer

	mu       sync.Mutex
	rollouts map[safety.Ref]rolloutProgress
}

func newFrameSource(client *kube.Client, observer *observe.Observer) *frameSource {
	return &frameSource{client: client, observer: observer, rollouts: make(map[safety.Ref]rolloutProgress)}
}

func (f *frameSource) buildFrame() frame {
	result := frame{Snapshot: *f.observer.SnapshotWithKeepers()}
	f.mu.Lock()
	defer f.mu.Unlock()
	result.rollouts = maps.Clone(f.rollouts)
	return result
}

// run sends frames until ctx ends.
func (f *frameSource) run(ctx context.Context, send func(tea.Msg)) {
	go f.pollRecords(ctx)
	// Opening hundreds of tunnels at once would delay the first frame.
	defer time.AfterFunc(probeStartDelay, f.observer.StartProbing).Stop()
	for {
		changed := f.observer.Changed()
		send(f.buildFrame())
		if !kube.Sleep(ctx, minFrameInterval) {
			return
		}
		select {
		case <-changed:
		case <-time.After(maxFrameInterval - minFrameInterval):
		}
	}
}

// pollRecords reads each record when the watch reports a new resource version.
func (f *frameSource) pollRecords(ctx context.Context) {
	type reader struct {
		record.StatusReader
		resourceVersion string
		readTime        time.Time
	}
	readers := make(map[safety.Ref]*reader)
	for ctx.Err() == nil {
		current := f.buildFrame()
		for _, installation := range current.Installations {
			r, progress := readers[installation.Ref], current.rollouts[installation.Ref]
			if r == nil {
				r = &reader{Store: record.Store{Client: f.client, Ref: installation.Ref}}
				readers[installation.Ref] = r
			}
			resourceVersion, _ := f.observer.RecordMetadata(installation.Ref)
			needsPolling := progress.readError != "" || progress.isRunning()
			if resourceVersion == r.resourceVersion && (!needsPolling || time.Since(r.readTime) < runnerPollInterval) {
				continue
			}
			latest, err := r.ReadCurrent(ctx)
			if err != nil {
				progress.readError = kube.FormatCause(err)
			} else {
				progress = rolloutProgress{Rollout: latest, stopping: r.Record.StopRequest.Runner == r.Record.Runner}
				progress.healing = r.Record.Healing
			}
			r.resourceVersion, r.readTime = resourceVersion, time.Now()
			f.mu.Lock()
			f.rollouts[installation.Ref] = progress
			f.mu.Unlock()
		}
		kube.Sleep(ctx, recordPollInterval)
	}
}

func (p rolloutProgress) isRunning() bool { return p.Rollout != nil && p.State == record.Running }
