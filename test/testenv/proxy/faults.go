package proxy

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Fault is the failure to inject into a request. Any HTTP status code is a valid Fault.
type Fault int

// The common faults.
const (
	// NoFault forwards the request unchanged.
	NoFault Fault = 0
	// Reset aborts the request without forwarding it.
	Reset Fault = -1
	// DropResponse forwards the request to the API server, and aborts it instead of returning the response.
	DropResponse Fault = -2

	Unauthorized    Fault = http.StatusUnauthorized
	Forbidden       Fault = http.StatusForbidden
	TooManyRequests Fault = http.StatusTooManyRequests
	InternalError   Fault = http.StatusInternalServerError
	Unavailable     Fault = http.StatusServiceUnavailable
)

// Hook selects the Fault for a request before it is forwarded. Hooks run concurrently, and may block.
type Hook func(Request) Fault

// MatchRequest returns a predicate for the requests with verb and resource.
func MatchRequest(verb, resource string) func(Request) bool {
	return func(r Request) bool { return r.Verb == verb && r.Resource == resource }
}

// MatchNth returns a predicate that is true only for the nth request that satisfies match, counting from 1.
func MatchNth(n int, match func(Request) bool) func(Request) bool {
	var seen atomic.Int64
	return func(r Request) bool { return match(r) && seen.Add(1) == int64(n) }
}

// FailMatching injects fault into the requests that satisfy match.
func FailMatching(match func(Request) bool, fault Fault) Hook {
	return func(r Request) Fault {
		if match(r) {
			return fault
		}
		return NoFault
	}
}

// FailRandomly injects one of faults into a percentage of requests. The default faults are 429, 500, 503 and Reset.
func FailRandomly(percent int, seed uint64, faults ...Fault) Hook {
	if len(faults) == 0 {
		faults = []Fault{TooManyRequests, InternalError, Unavailable, Reset}
	}
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return func(Request) Fault {
		mu.Lock()
		defer mu.Unlock()
		if random.IntN(100) >= percent {
			return NoFault
		}
		return faults[random.IntN(len(faults))]
	}
}

// AddLatency delays every request by d. Data on an open port-forward or watch is not delayed.
func AddLatency(d time.Duration) Hook {
	return func(Request) Fault {
		time.Sleep(d)
		return NoFault
	}
}
