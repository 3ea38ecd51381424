package host

import (
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Action is an effect that Step requests. It is a Request, Notify, SaveProgress or Halt.
type Action interface{ isAction() }

// Request is an Action that blocks and has a Result. A Step returns at most one.
// A new request abandons a pending read. A write is never abandoned.
type Request interface {
	Action
	Kind() RequestKind
}

// RequestKind determines how a request's failure is handled.
type RequestKind int

const (
	// ServerQuery goes to ClickHouse or Keeper. The phase that sent it handles its error.
	ServerQuery RequestKind = iota
	// APIRead and APIWrite go to the API server. After an error, the step is repeated with a backoff.
	APIRead
	// APIWrite may have taken effect even if it failed.
	APIWrite
	// ServerWrite changes the state of a ClickHouse server. It too may have taken effect even if it failed.
	ServerWrite
)

// IsAPIRequest reports whether the request goes to the API server.
func (k RequestKind) IsAPIRequest() bool { return k == APIRead || k == APIWrite }

type (
	action      struct{}
	serverQuery struct{ action }
	apiRead     struct{ action }
	apiWrite    struct{ action }
	serverWrite struct{ action }
)

func (action) isAction()              {}
func (serverQuery) Kind() RequestKind { return ServerQuery }
func (apiRead) Kind() RequestKind     { return APIRead }
func (apiWrite) Kind() RequestKind    { return APIWrite }
func (serverWrite) Kind() RequestKind { return ServerWrite }

type (
	// ProbeShard probes the servers of the host's groups, and sets Result.Installation.
	ProbeShard struct{ serverQuery }
	// ReadActivity sets Result.Activity.
	ReadActivity struct{ serverQuery }
	// Flush writes out what the server has accepted and not yet stored.
	Flush struct {
		serverQuery
		Timeout time.Duration
	}
	// CaptureWatermark reads the end of the host's replication logs, for later ReadBacklogs on Replicas.
	CaptureWatermark struct {
		serverQuery
		Replicas      []*safety.Host
		SkippedScopes []string // in addition to those that are waived
	}
	// ReadBacklogs sets Result.Backlogs, for the replicas that have not reached the host's latest watermark.
	// With AnyReplica, it succeeds if one replica responds, and returns only the smallest backlog.
	ReadBacklogs struct {
		serverQuery
		AnyReplica bool
	}
	// CountBrokenParts sets Result.BrokenPartCount.
	CountBrokenParts struct{ serverQuery }
	// RunCheckQuery fails if Query returns a row.
	RunCheckQuery struct {
		serverQuery
		Query string
	}
	// TransferLeadership fails unless the host accepts the request.
	TransferLeadership struct {
		serverQuery
		Transferee *safety.Host
	}

	// StopListeners stops the native listeners, unless the server has run for less than MinUptime and so is not that of
	// the pod with the record. After a Fatal failure they are as they were.
	StopListeners struct {
		serverWrite
		MinUptime time.Duration
	}
	// StartListeners starts the native listeners of Host. It also succeeds if the server has exited.
	StartListeners struct {
		serverWrite
		Host *safety.Host
	}

	// ReadUncached is ProbeShard, and also reads the shard's objects from the API server.
	// With ForDelete, it also creates the host's next pod as a server dry run. With UseCachedPod too, the host's own
	// pod comes from the watch, since DeletePod has its version as a precondition.
	ReadUncached struct {
		apiRead
		ForDelete, UseCachedPod bool
	}

	// SetServiceMembership sets the ready label of Pod.
	SetServiceMembership struct {
		apiWrite
		Pod      *safety.Pod
		Included bool
	}
	// SetListenerRecord writes or removes the record on Pod that its listeners may be stopped. With WithMembership, the
	// same write excludes Pod from its Services or includes it.
	SetListenerRecord struct {
		apiWrite
		Pod                      *safety.Pod
		Recorded, WithMembership bool
	}
	// StageTemplate sets the template of Desired and the OnDelete strategy on Host's StatefulSet.
	StageTemplate struct {
		apiWrite
		Host    *safety.Host
		Desired *safety.DesiredState
	}
	// RestoreRollingUpdate ends OnDelete, and leaves the StatefulSet with the template that its pod runs.
	RestoreRollingUpdate struct {
		apiWrite
		Host *safety.Host
	}
	// DeletePod must not be sent after Expiry, when the check that allowed it is no longer valid.
	DeletePod struct {
		apiWrite
		Pod         *safety.Pod
		GracePeriod time.Duration
		Expiry      time.Time
	}
	// ForceDeletePod removes the pod object without waiting for the kubelet.
	ForceDeletePod struct {
		apiWrite
		Pod    *safety.Pod
		Reason string
	}

	// Notify reports an event to the user.
	Notify struct {
		action
		Reason  Reason
		Message string
	}
	// SaveProgress stores State.Progress now. See Input.IsSaved.
	SaveProgress struct{ action }
	// Halt stops the run from starting more hosts.
	Halt struct {
		action
		Reason string
	}
)

// Reason is the stable name of an event.
type Reason string

// The reasons that the state machine reports.
const (
	ReasonStopped      Reason = "HostStopped"
	ReasonKilled       Reason = "HostKilled"
	ReasonForceDeleted Reason = "HostForceDeleted"
	ReasonReverted     Reason = "HostReverted"
	ReasonCleanedUp    Reason = "HostTidied"
	ReasonCaution      Reason = "Caution"
)

// Result is the outcome of a Request.
type Result struct {
	Failure Failure
	Error   string

	Installation    *safety.Installation
	Activity        safety.Activity
	BrokenPartCount int
	Backlogs        []ReplicaBacklog
}

// Failure classifies the error of a Request.
type Failure int

const (
	// NoFailure means success.
	NoFailure Failure = iota
	// Conflict means that the object has changed since the snapshot.
	Conflict
	// Transient means that the same request may succeed later.
	Transient
	// Fatal means that it will not.
	Fatal
)

// ReplicaBacklog is what one replica lacks of a watermark.
type ReplicaBacklog struct {
	safety.Backlog
	Replica string
}
