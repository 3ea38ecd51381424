package observe

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestKeyLookupKeepsNoSecretValue(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		nextPodCase{container: "env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: present}}}]"}.applyManifests(f)
		f.newRestartRequest(t)
		result, _ := f.cache.keyNames.getLastResult(dataObject{"Secret", "db", "s"})
		assert.Equal(t, "cached keys", result.value, []string{"present"})
		for _, stored := range f.cache.secrets.results.Range {
			assert.Equal(t, "cached value", stored.(fetchResult[string]).value, "")
		}
	})
}

func TestHealthQuotesTheEventThatExplainsAMissingContainer(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		host := getHostName(0, 0)
		readReasonAfterEvent := func(uid, reason, timestamp string) string {
			f.server.applyManifests(fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {namespace: db, name: e},
  involvedObject: {uid: %q}, type: Warning, reason: %s, message: details, lastTimestamp: %q}`, uid, reason, timestamp))
			time.Sleep(eventTTL + time.Second)
			f.cache.refreshEvents(t.Context(), "db", []*safety.Host{findHost(f.getInstallation(eventsRef), 0, 0)})
			f.applyProbeResults(eventsRef, []string{host}, nil)
			return findHost(f.getInstallation(eventsRef), 0, 0).Health.Reason
		}
		const beforeLastPod, afterLastPod = "1999-12-30T00:00:00Z", "2000-01-01T00:00:00Z"
		f.server.applyManifests(strings.Replace(newStatefulSetManifest(0, 0), "metadata:", "metadata:\n  uid: set", 1))
		f.server.takeRequests()
		readReasonAfterEvent("set", "FailedCreate", afterLastPod)
		assert.Empty(t, "requests while the pod runs", f.server.takeRequests())

		f.server.deleteObject("pods", host+"-0")
		assert.Equal(t, "old Event", readReasonAfterEvent("set", "FailedCreate", beforeLastPod), "no pod")
		assert.Equal(t, "new Event", readReasonAfterEvent("set", "FailedCreate", afterLastPod),
			"no pod; FailedCreate: details")

		scheduledPod, _, _ := strings.Cut(newPodManifest(0, 0, false), "\nstatus:")
		f.server.applyManifests(strings.Replace(scheduledPod, "nodeName: node-0, ", "", 1))
		assert.Contains(t, readReasonAfterEvent(host, "FailedScheduling", afterLastPod), "FailedScheduling: details")
		f.server.applyManifests(scheduledPod)
		assert.Equal(t, "quotes FailedScheduling for a scheduled pod",
			strings.Contains(readReasonAfterEvent(host, "FailedScheduling", afterLastPod), "details"), false)
		assert.Contains(t, readReasonAfterEvent(host, "FailedMount", afterLastPod), "FailedMount: details")
	})
}
