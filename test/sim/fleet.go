package sim

import (
	"fmt"
	"strconv"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// The images of the simulation, in release order.
const (
	olderImage    = "server:24.3"
	initialImage  = "server:24.8"
	upgradedImage = "server:25.3"
	mirroredImage = "server:25.3-mirror" // the same release as upgradedImage
	skewedImage   = "server:27.1"        // more than a year after initialImage
)

// fleet is the actual state of the installation: its hosts, their controller and kubelet, and the operator.
type fleet struct {
	*clock
	transcript *transcript // nil unless requested
	oracle     *oracle
	observers  []*observer

	isKeeper         bool
	shards           [][]*host
	hosts            []*host
	hostsByName      map[string]*host
	podCount         int
	hasReadinessGate bool // which opens only for a pod that is in its Services
	lacksListenGrant bool

	// The custom resource.
	generation       int64
	image            string
	reconciledImage  string // as of the last completed reconcile
	operatorStatus   string
	operatorVersion  string
	suspended        bool
	taskID           string
	completedTaskIDs []string
	troubleshoot     bool
	// An edit with no new generation, such as a label, that is made after the plan, as the operator is suspended.
	willEditAfterPlan, hasUnplannedEdit bool

	configuration
	imagePulls

	pdbMaxUnavailable int    // of the user's PodDisruptionBudget; zero if there is none
	missingImage      string // cannot be pulled
	crashingImage     string // exits within maxImageRunTime of each start
	maxImageRunTime   time.Duration

	leader     *host
	transferee *host // of the latest leadership transfer
	electing   bool
	// linkedDown means, for a CHI, that its Keeper has no quorum, and for a CHK, that its clients have no session.
	linkedDown        bool
	linkedOutageCount int
}

// host is a StatefulSet, its volume and its faults.
type host struct {
	name       string
	shardIndex int
	node       string // empty unless the scenario models image pulls

	image            string // of the template
	previousImage    string // set while the update strategy is OnDelete
	templateObserved bool   // by the StatefulSet controller
	resourceVersion  int
	pod              *pod
	lastStartedImage string
	clockSkew        time.Duration // of its node, which stamps the pod's status
	loadsAsync       bool          // the pod is Ready while the server loads its tables

	hostFaults
	newPodFaults podFaults // given to each pod at its creation
}

// hostFaults outlive the pod, unless the field's comment says otherwise.
type hostFaults struct {
	loadsSlowly       bool
	extraLoadTime     time.Duration
	hangsOnStop       bool // the next deleted pod never exits
	remainsAfterExit  bool // the next deleted pod exits, and the kubelet does not remove it
	controllerStalled bool // the StatefulSet controller does not process this host
	deniesProbes      bool // every probe fails with 403
	crashesOnStart    bool
	neverReady        bool
	outOfQuorum       bool
	unreachable       bool // every probe fails with a transport error
	readOnly          bool
	hasBufferWriter   bool
	hasQuorumInserts  bool // it takes inserts that every replica of its shard must acknowledge

	rejectsNextPod      bool // admission does
	rewritesImage       bool // admission stores upgradedImage in its StatefulSet as mirroredImage
	revertsNextTemplate bool // another client restores its StatefulSet soon after the next staging

	claimDeleted            bool
	claimDeletionUnobserved bool // no watch has delivered claimDeleted yet

	losesDataOnStart  bool
	breaksPartOnStart bool
	empty             bool
	brokenPartCount   int

	// A container start clears these.
	hasMemoryRows       bool
	backupRunning       bool
	fetchesStalledSince time.Time
}

// podFaults end with the pod.
type podFaults struct {
	failsImagePull bool
	crashLoops     bool // the container exits at each start, and the kubelet backs off for an hour
	startupBlocked bool // the server does not finish loading
	neverJoins     bool // the Keeper member responds, and does not take part in Raft
	claimsLeader   bool
	frozenZxid     uint64 // if set, the zxid that the Keeper member reports
	zxidLag        uint64 // subtracted from the zxid that the Keeper member reports
}

type pod struct {
	creationTime    time.Time
	setting         string // that its server read at start
	uid, image      string
	resourceVersion int
	restartCount    int32

	running, loaded, ready bool
	startTime              time.Time
	readyTransitionTime    time.Time
	firstNotReadyTime      time.Time // of the first transition from Ready; zero if there was none
	hasExited              bool
	lastRunDuration        time.Duration // set if hasExited
	inBackoff              bool
	imagePullFailed        bool
	failsReadinessProbe    bool
	waitsForGate           bool

	excluded          bool // from its Services, by the product
	exclusionTime     time.Time
	hasListenerRecord bool
	deletionTimestamp time.Time
	finished          bool

	clients
	podFaults
}

func (p *pod) isTerminating() bool { return !p.deletionTimestamp.IsZero() }

func (p *pod) containerID() string { return p.uid + "/" + strconv.Itoa(int(p.restartCount)) }

func newFleet(c *clock, isKeeper bool) *fleet {
	f := &fleet{
		clock: c, isKeeper: isKeeper, hostsByName: make(map[string]*host), maxImageRunTime: 4 * time.Minute,
		generation: 1, image: initialImage, reconciledImage: initialImage,
		operatorStatus: safety.Completed, operatorVersion: "0.27.1",
	}
	f.oracle = newOracle(f)
	return f
}

// addShard adds replicaCount healthy hosts, named s<shard index>r<replica index>. A CHK has one shard.
func (f *fleet) addShard(replicaCount int, loadsAsync bool) {
	shard := make([]*host, replicaCount)
	for i := range shard {
		name := fmt.Sprintf("s%dr%d", len(f.shards), i)
		startTime := epoch.Add(-f.drawDuration(time.Minute, 3*time.Hour))
		shard[i] = &host{
			name: name, shardIndex: len(f.shards), loadsAsync: loadsAsync,
			image: f.image, lastStartedImage: f.image, templateObserved: true,
			pod: &pod{
				uid: "initial-" + name, image: f.image, running: true, loaded: true, ready: true,
				startTime: startTime, readyTransitionTime: startTime.Add(10 * time.Second),
			},
		}
		f.hostsByName[name] = shard[i]
	}
	f.shards = append(f.shards, shard)
	f.hosts = append(f.hosts, shard...)
}

// publishHostChange sends the pod and the StatefulSet of h to every watch.
func (f *fleet) publishHostChange(h *host) {
	if h.pod != nil {
		h.pod.resourceVersion++
	}
	f.electLeader()
	for _, o := range f.observers {
		o.handleHostChange(h)
	}
}

// publishServerChange schedules a probe of h's shard, for a change that no Kubernetes object shows.
func (f *fleet) publishServerChange(h *host) {
	f.electLeader()
	for _, o := range f.observers {
		o.scheduleProbe(h.shardIndex, f.drawDuration(0, 20*time.Second))
	}
}

// publishResourceChange sends the custom resource to every watch.
func (f *fleet) publishResourceChange() {
	for _, o := range f.observers {
		o.handleResourceChange()
	}
}

// startOperatorReconcile runs one reconcile of the operator, which restarts no host.
func (f *fleet) startOperatorReconcile() {
	f.logf("", fleetLine, "the operator starts a reconcile")
	f.operatorStatus = safety.InProgress
	f.publishResourceChange()
	taskID, image := f.taskID, f.image
	f.scheduleAfter(f.drawDuration(5*time.Second, 2*time.Minute), func() {
		if f.suspended || f.taskID != taskID { // canceled
			return
		}
		f.operatorStatus, f.completedTaskIDs, f.hasUnplannedEdit = safety.Completed, []string{taskID}, false
		f.reconciledImage = image
		f.logf("", fleetLine, "the operator completes its reconcile")
		f.publishResourceChange()
	})
}
