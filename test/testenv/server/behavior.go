package server

import (
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/keeper"
)

// HostBehavior configures a host and its kubelet. Changes apply immediately: setting StartDuration to 0 ends a load
// that is in progress. Fields apply to real and fake hosts unless noted.
type HostBehavior struct {
	// CreateDuration is how long a new pod shows ContainerCreating.
	CreateDuration time.Duration
	// StartDuration is how long the container runs with its ports closed, loading.
	StartDuration time.Duration
	// StopDuration is how long a fake server takes to exit after SIGTERM. Its ports close immediately.
	StopDuration time.Duration

	// IgnoreSIGTERM keeps the server running until the kubelet sends SIGKILL.
	IgnoreSIGTERM bool
	// NeverConfirmStop makes the kubelet stop the process without reporting it, so the pod stays Running.
	NeverConfirmStop bool
	// NeverRemovePod makes the kubelet report the terminal phase without deleting the pod.
	NeverRemovePod bool

	// Node pins new pods to the node of this name.
	Node string
	// FailImagePull keeps a new pod in ErrImagePull and ImagePullBackOff.
	FailImagePull bool
	// PullDuration is how long the first pull of an image takes on each node.
	PullDuration time.Duration
	// HasWrongArchitecture makes the server binary fail in a pod that runs it as a command.
	HasWrongArchitecture bool
	// ImageVersion is what that binary prints for --version. The default is the version in the image's tag.
	ImageVersion string
	// FailMount keeps a new pod in ContainerCreating, with a FailedMount event.
	FailMount bool
	// CrashAfter, if not 0, makes the process exit with code 70 after it has run this long.
	CrashAfter time.Duration
	// CrashSidecars keeps every container but the server in CrashLoopBackOff, so the pod is NotReady.
	CrashSidecars bool
	// Backoff is the kubelet's initial delay between restarts or image pulls. A real kubelet uses 10s.
	Backoff time.Duration

	// FailReadinessProbe fails the readiness probe. SQL still works, unless DropSQL is set.
	FailReadinessProbe bool
	// FailLivenessProbe fails the liveness, startup and readiness probes, so the kubelet kills the container.
	FailLivenessProbe bool
	// ReadinessFlapInterval, if not 0, toggles the Ready condition at this interval.
	ReadinessFlapInterval time.Duration
	// ExactProbes makes a pod become Ready only when its probe is due, not as soon as the probe would pass.
	ExactProbes bool

	// DropSQL makes a fake ClickHouse host close every connection without a response.
	DropSQL bool
	// StallSQL makes a fake ClickHouse host accept connections and never respond.
	StallSQL bool
	// SQLAddress is the address that a fake ClickHouse host forwards to, instead of the shared server.
	SQLAddress string
	// Keeper configures a fake Keeper member.
	Keeper keeper.Behavior

	// Password is the password of a real ClickHouse host's default user, from its next start.
	Password string
	// Config is XML added to a real ClickHouse host's configuration, from its next start.
	Config string
	// Profile is XML added to the default profile of a modern ClickHouse host, and Users to its users, from its next
	// start.
	Profile, Users string
}

// BehaviorEdit modifies a HostBehavior.
type BehaviorEdit func(*HostBehavior)

// Behaviors holds the behavior of every host. Edits apply from the widest scope to the narrowest (all hosts, image
// tag, host, host and tag, pod), and within a scope in the order they were added.
type Behaviors struct {
	mu       sync.RWMutex
	edits    map[scope][]BehaviorEdit
	onChange func()
}

type scope struct {
	tag, host string
	pod       types.UID
}

// NewBehaviors returns the defaults: every host is healthy, and restarts in less than a second.
func NewBehaviors() *Behaviors {
	return &Behaviors{edits: map[scope][]BehaviorEdit{}, onChange: func() {}}
}

// OnChange sets the function to call after each edit.
func (s *Behaviors) OnChange(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onChange = f
}

// EditAll edits the behavior of every host.
func (s *Behaviors) EditAll(edit BehaviorEdit) { s.addEdit(scope{}, edit) }

// EditTag edits the behavior of the pods whose image has tag.
func (s *Behaviors) EditTag(tag string, edit BehaviorEdit) { s.addEdit(scope{tag: tag}, edit) }

// EditHost edits the behavior of the current and future pods of host.
func (s *Behaviors) EditHost(host string, edit BehaviorEdit) { s.addEdit(scope{host: host}, edit) }

// EditHostTag edits the behavior of the pods of host whose image has tag.
func (s *Behaviors) EditHostTag(host, tag string, edit BehaviorEdit) {
	s.addEdit(scope{host: host, tag: tag}, edit)
}

// EditPod edits the behavior of one pod, so a restart reverts the edit.
func (s *Behaviors) EditPod(uid types.UID, edit BehaviorEdit) { s.addEdit(scope{pod: uid}, edit) }

func (s *Behaviors) addEdit(editScope scope, edit BehaviorEdit) {
	s.mu.Lock()
	s.edits[editScope] = append(s.edits[editScope], edit)
	changed := s.onChange
	s.mu.Unlock()
	changed()
}

// Resolve returns the effective behavior of a pod.
func (s *Behaviors) Resolve(host, image string, pod types.UID) HostBehavior {
	behavior := HostBehavior{
		CreateDuration: 100 * time.Millisecond,
		StartDuration:  500 * time.Millisecond,
		StopDuration:   200 * time.Millisecond,
		Backoff:        10 * time.Second,
	}
	tag := image[strings.LastIndexByte(image, ':')+1:]
	s.mu.RLock()
	defer s.mu.RUnlock()
	scopes := []scope{{}, {tag: tag}, {host: host}, {host: host, tag: tag}, {pod: pod}}
	for i, editScope := range scopes {
		if slices.Index(scopes, editScope) < i {
			continue // with an empty tag or pod, this scope duplicates a wider one
		}
		for _, edit := range s.edits[editScope] {
			edit(&behavior)
		}
	}
	return behavior
}
