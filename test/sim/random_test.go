package sim

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

var (
	firstSeed           = flag.Uint64("seed", 1, "the first seed")
	seedCount           = flag.Uint64("seeds", 1500, "the number of seeds")
	seedTimeout         = flag.Duration("seed-timeout", 5*time.Minute, "the real time that one seed may take")
	transcriptDirectory = flag.String("transcripts", "", "write each seed's and scenario's transcript to this directory")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(2000) // the live heap is a few megabytes, so the default would collect constantly
	m.Run()
}

// exportTranscript writes text to name.txt in the -transcripts directory, if that flag is set.
func exportTranscript(t *testing.T, name, text string) {
	if *transcriptDirectory == "" {
		return
	}
	path := filepath.Join(*transcriptDirectory, name+".txt")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Error(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Error(err)
	}
}

func TestPromisesHoldUnderRandomFaults(t *testing.T) {
	var (
		startedCount  atomic.Uint64
		workers       sync.WaitGroup
		mu            sync.Mutex
		failures      = map[uint64]string{}
		outcomeCounts = map[string]int{}
		maxHostCount  int
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := startedCount.Add(1); n <= *seedCount; n = startedCount.Add(1) {
				seed := *firstSeed + n - 1
				watchdog := time.AfterFunc(*seedTimeout, func() { panic(fmt.Sprintf("seed %d exceeded -seed-timeout", seed)) })
				result := Run(Options{Seed: seed, Transcript: *transcriptDirectory != ""})
				watchdog.Stop()
				exportTranscript(t, fmt.Sprintf("seed-%06d", seed), result.Transcript)
				mu.Lock()
				outcomeCounts[result.Outcome]++
				maxHostCount = max(maxHostCount, result.HostCount)
				if len(result.Violations) > 0 {
					failures[seed] = fmt.Sprintf("%d hosts: %s", result.HostCount, result.Violations[0])
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	t.Logf("%d seeds, up to %d hosts: %v", *seedCount, maxHostCount, outcomeCounts)

	for i, seed := range slices.Sorted(maps.Keys(failures)) {
		t.Errorf("seed %d, %s", seed, failures[seed])
		if i == 0 {
			text := Run(Options{Seed: seed, Transcript: true}).Transcript
			t.Logf("to reproduce: go test ./test/sim -run Promises -seed %d -seeds 1\n%s", seed, text)
		}
	}
	// A product that refused every command would violate no promise.
	if *seedCount >= 1000 && outcomeCounts["done"]*2 < int(*seedCount) {
		t.Errorf("%d of %d rollouts are done, expected at least half", outcomeCounts["done"], *seedCount)
	}
}

func TestSeedIsDeterministic(t *testing.T) {
	t.Parallel()
	for seed := range uint64(50) {
		options := Options{Seed: seed, Transcript: true}
		first, second := Run(options).Transcript, Run(options).Transcript
		if first != second || first == "" {
			t.Fatalf("seed %d: the first transcript is\n%s\nand the second is\n%s", seed, first, second)
		}
	}
}

func TestDisablingAnyRuleViolatesAPromise(t *testing.T) {
	t.Parallel()
	const (
		maxSeedCount = 5000
		maxHostCount = 4 // two shards of two expose every rule, and a seed costs in proportion to its hosts
	)
	for _, rule := range append(safety.ListWaivableRules(), string(safety.StaleView), string(safety.StoppedRule)) {
		t.Run(rule, func(t *testing.T) {
			if rule == string(safety.Hooks) {
				t.Skip("the simulated fleet has no hooks")
			}
			t.Parallel()
			for seed := range uint64(maxSeedCount) {
				violations := Run(Options{Seed: seed, MaxHostCount: maxHostCount, DisabledRule: safety.Rule(rule)}).Violations
				// Promise 9 does not count: a rollout that never ends does not show what the rule prevents.
				if len(violations) == 0 || strings.HasPrefix(violations[0], "promise 9") {
					continue
				}
				if len(Run(Options{Seed: seed, MaxHostCount: maxHostCount}).Violations) == 0 {
					t.Logf("seed %d: %s", seed, violations[0])
					return
				}
			}
			t.Errorf("no promise was violated in %d seeds", maxSeedCount)
		})
	}
}
