package sim

import (
	"math/rand/v2"
	"time"
)

// epoch is the virtual time at which every simulation starts.
var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// clock is the virtual time, its event queue, and the only source of randomness.
type clock struct {
	// random is nil in a scenario. Every duration is then the midpoint of its range and no random fault occurs,
	// so that one added call does not change the latency of every later one.
	random *rand.Rand

	now            time.Time
	elapsed        time.Duration // now minus epoch
	queue          []event       // a binary min-heap
	scheduledCount int
}

type event struct {
	elapsed  time.Duration
	sequence int // orders the events of one instant
	action   func()
}

func (e *event) isBefore(other *event) bool {
	return e.elapsed < other.elapsed || e.elapsed == other.elapsed && e.sequence < other.sequence
}

// scheduleAfter queues action to run after delay. The heap is inline because container/heap allocates
// for every push and pop.
func (c *clock) scheduleAfter(delay time.Duration, action func()) {
	c.scheduledCount++
	c.queue = append(c.queue, event{c.elapsed + delay, c.scheduledCount, action})
	for i := len(c.queue) - 1; i > 0; {
		parent := (i - 1) / 2
		if !c.queue[i].isBefore(&c.queue[parent]) {
			break
		}
		c.queue[i], c.queue[parent] = c.queue[parent], c.queue[i]
		i = parent
	}
}

// runNextEvent advances the time to the earliest queued event and runs it.
func (c *clock) runNextEvent() {
	next, last := c.queue[0], len(c.queue)-1
	c.queue[0] = c.queue[last]
	c.queue = c.queue[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && c.queue[child+1].isBefore(&c.queue[child]) {
			child++
		}
		if !c.queue[child].isBefore(&c.queue[i]) {
			break
		}
		c.queue[i], c.queue[child] = c.queue[child], c.queue[i]
	}
	c.elapsed, c.now = next.elapsed, epoch.Add(next.elapsed)
	next.action()
}

// drawDuration returns a uniformly distributed duration from minimum to maximum, inclusive.
func (c *clock) drawDuration(minimum, maximum time.Duration) time.Duration {
	if c.random == nil {
		return ((minimum + maximum) / 2).Truncate(time.Millisecond)
	}
	return minimum + time.Duration(c.random.Int64N(int64(maximum-minimum)+1))
}

// drawChance returns true with a probability of percent/100.
func (c *clock) drawChance(percent int) bool { return c.random != nil && c.random.IntN(100) < percent }
