package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

const minReadyDuration = 15 * time.Second

// computeMinDuration returns the floor of a rollout: the duration of its schedule with no overhead. The concurrency
// starts at 1 and grows by 1 for each finished host, up to maxUnavailable. Hosts restart in the order of their replica
// index, and the last replica of a shard waits until the first has been Ready for minReadyDuration.
// shards holds the restart duration of each host.
func computeMinDuration(shards [][]time.Duration, maxUnavailable int) time.Duration {
	type host struct {
		shard    int
		duration time.Duration
	}
	var pending []host
	for replica, more := 0, true; more; replica++ {
		more = false
		for i, shard := range shards {
			if replica < len(shard) {
				pending, more = append(pending, host{i, shard[replica]}), true
			}
		}
	}
	var endTimes []time.Duration // of the started hosts, sorted
	endTimesByShard := make([][]time.Duration, len(shards))
	nextStartByShard := make([]time.Duration, len(shards))
	for now := time.Duration(0); len(pending) > 0; {
		finishedCount, _ := slices.BinarySearch(endTimes, now+1)
		i := slices.IndexFunc(pending, func(h host) bool { return nextStartByShard[h.shard] <= now })
		if i < 0 || len(endTimes)-finishedCount >= min(maxUnavailable, finishedCount+1) {
			eventTimes := slices.Concat(endTimes[finishedCount:], nextStartByShard)
			now = slices.Min(slices.DeleteFunc(eventTimes, func(t time.Duration) bool { return t <= now }))
			continue
		}
		shard, end := pending[i].shard, now+pending[i].duration
		pending = slices.Delete(pending, i, i+1)
		index, _ := slices.BinarySearch(endTimes, end)
		endTimes = slices.Insert(endTimes, index, end)
		endTimesByShard[shard] = append(endTimesByShard[shard], end)
		nextStartByShard[shard] = end
		// Only the last replica waits: the others have a peer that has not restarted yet.
		if len(endTimesByShard[shard]) == len(shards[shard])-1 {
			nextStartByShard[shard] = max(end, endTimesByShard[shard][0]+minReadyDuration)
		}
	}
	return endTimes[len(endTimes)-1]
}

func newUniformShards(shards, replicas int, restartDuration time.Duration) [][]time.Duration {
	return slices.Repeat([][]time.Duration{slices.Repeat([]time.Duration{restartDuration}, replicas)}, shards)
}

func TestComputeMinDuration(t *testing.T) {
	for _, c := range []struct {
		shards, replicas, maxUnavailable int
		expected                         time.Duration
	}{
		{1, 2, 1, 35 * time.Second}, // the second replica waits for minReadyDuration
		{1, 3, 1, 35 * time.Second},
		{16, 2, 8, 75 * time.Second},
		{129, 3, 32, 170 * time.Second}, // batches of 1, 2, 4, 8 and 16, then twelve of up to 32
	} {
		actual := computeMinDuration(newUniformShards(c.shards, c.replicas, 10*time.Second), c.maxUnavailable)
		name := fmt.Sprintf("%d x %d with maxUnavailable %d", c.shards, c.replicas, c.maxUnavailable)
		assert.Equal(t, name, actual, c.expected)
	}
}
