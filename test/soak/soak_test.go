// Package soak runs the healer for a long time, and checks that its resource usage does not grow.
package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
)

var (
	duration = flag.Duration("duration", 20*time.Minute, "duration of the fault injection")
	shards   = flag.Int("shards", 129, "number of shards of three replicas")
)

const (
	sampleInterval = time.Second
	churnInterval  = 3 * time.Second
	outageInterval = 45 * time.Second
	replicas       = 3
)

func TestMain(m *testing.M) { testenv.Main(m) }

// BenchmarkHealerResourceUsageIsStable measures the idle healer, and then injects faults.
// It compares the second quarter of the fault injection, after warm-up, with the last.
func BenchmarkHealerResourceUsageIsStable(t *testing.B) {
	env := testenv.New(t, testenv.WithDedicatedCluster())
	env.Timeout = 10 * time.Minute
	env.Oracle.Allow(oracle.RestartedTwice)
	chi := env.InstallWithKeeper(operator.NewCHI("events", *shards, replicas), 3)
	healer := env.NewPluginCommand("heal", "--watch", "--not-ready-for", "2s", "--listen", "127.0.0.1:0").Start()
	healer.WaitOutput("watching")
	url := "http://" + regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(healer.Output())[1] + "/metrics"

	measureIdleHealer(t, env, url, chi.Host(0, 1))

	c := &churn{Env: env, t: t, chi: chi, random: rand.New(rand.NewPCG(1, 0))}
	var samples []sample
	sampleTicks, churnTicks, outageTicks := time.Tick(sampleInterval), time.Tick(churnInterval), time.Tick(outageInterval)
	for end := time.Now().Add(*duration); time.Now().Before(end); {
		select {
		case <-sampleTicks:
			samples = append(samples, scrapeMetrics(t, url))
		case <-churnTicks:
			c.injectNextFault()
		case <-outageTicks:
			env.Proxy.StartTimedOutage(time.Duration(1+c.random.IntN(5)) * time.Second)
		}
	}

	// A healer that stopped repairing would also have stable resource usage.
	env.Timeout = 3 * time.Minute
	env.WaitInService(chi)
	repairs, quarter := scrapeMetrics(t, url).repairs, len(samples)/4
	if repairs == 0 || quarter == 0 {
		t.Fatalf("%v repairs and %d samples, expected at least 1 and 4: increase -duration\n%s",
			repairs, len(samples), healer.Output())
	}
	t.ReportMetric(repairs, "repairs")
	for _, gauge := range []struct {
		unit      string
		read      func(sample) float64
		tolerance float64 // allowed in addition to 20% of the early value
	}{
		{"goroutines", func(s sample) float64 { return s.goroutines }, 10},
		{"heap-MiB", func(s sample) float64 { return s.heap }, 2},
		{"rss-MiB", func(s sample) float64 { return s.resident }, 8},
		{"files", func(s sample) float64 { return s.files }, 5},
	} {
		early := computeMedian(samples[quarter:2*quarter], gauge.read)
		late := computeMedian(samples[3*quarter:], gauge.read)
		t.ReportMetric(early, "early-"+gauge.unit)
		t.ReportMetric(late, "late-"+gauge.unit)
		if late > early*1.2+gauge.tolerance {
			t.Errorf("%s grew from %.1f to %.1f", gauge.unit, early, late)
		}
	}
}

// churn injects a sequence of faults into an installation.
type churn struct {
	*testenv.Env
	t                     *testing.B
	chi                   *operator.Installation
	random                *rand.Rand
	stepCount             int
	temporaryInstallation *operator.Installation // repeatedly deleted and recreated
}

// injectNextFault selects hosts round-robin, so that no host reaches the healer's attempt limit early.
func (c *churn) injectNextFault() {
	host, serving := c.chi.Host(c.stepCount%(*shards), c.stepCount/(*shards)%replicas), c.ListHostsInService(c.chi)
	// The healer skips repairs if at least three hosts, and a fifth of all hosts, are unhealthy.
	unhealthyCount := len(c.chi.Hosts()) - len(serving)
	if unhealthyCount >= max(2, *shards/4) || !slices.Contains(serving, host) {
		return
	}
	c.stepCount++
	switch c.stepCount % 7 {
	case 0:
		c.replaceTemporaryInstallation()
	case 1:
		c.ScaleToZero(host)
	case 2, 3:
		c.DeletePod(host)
	default:
		c.EditCurrentPodBehavior(host, func(s *testenv.HostBehavior) { s.FailReadinessProbe = true })
	}
}

func (c *churn) replaceTemporaryInstallation() {
	if c.temporaryInstallation != nil {
		resources := c.Dynamic.Resource(operator.CHI.Resource).Namespace(c.Namespace)
		assert.NoError(c.t, resources.Delete(c.t.Context(), c.temporaryInstallation.Name, metav1.DeleteOptions{}))
	}
	c.temporaryInstallation = c.Create(operator.NewCHI(fmt.Sprintf("temporary%d", c.stepCount), 1, 2))
	// Deleting an installation stops its hosts regardless of their state.
	for _, kind := range []oracle.Kind{
		oracle.StatefulSetRemoved, oracle.LastReplica, oracle.StoppedStarting, oracle.VolumeModified,
		oracle.LeftOutOfService,
	} {
		c.Oracle.Allow(kind, c.temporaryInstallation.Hosts()...)
	}
}

type sample struct{ goroutines, heap, resident, files, repairs, cpuSeconds, unknownHosts float64 }

func scrapeMetrics(t *testing.B, url string) sample {
	response, err := http.Get(url)
	assert.NoError(t, err)
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	assert.NoError(t, err)
	readMetric := func(name string) float64 {
		if families[name] == nil {
			t.Fatalf("%s has no %s", url, name)
		}
		return sumMetrics(families[name])
	}
	const mebibyte = 1 << 20
	unknownHosts := 0.0
	for _, m := range families["kubectl_clickhouse_hosts"].GetMetric() {
		if slices.ContainsFunc(m.GetLabel(), func(label *dto.LabelPair) bool { return label.GetValue() == "Unknown" }) {
			unknownHosts += m.GetGauge().GetValue()
		}
	}
	return sample{
		unknownHosts: unknownHosts,
		cpuSeconds:   readMetric("process_cpu_seconds_total"),
		goroutines:   readMetric("go_goroutines"),
		heap:         readMetric("go_memstats_next_gc_bytes") / 2 / mebibyte, // the live heap at the last GC
		resident:     readMetric("process_resident_memory_bytes") / mebibyte,
		files:        readMetric("process_open_fds"),
		repairs:      sumMetrics(families["kubectl_clickhouse_repairs_total"]), // absent just after the start
	}
}

func sumMetrics(family *dto.MetricFamily) (total float64) {
	for _, m := range family.GetMetric() {
		total += m.GetGauge().GetValue() + m.GetCounter().GetValue()
	}
	return total
}

func computeMedian(samples []sample, read func(sample) float64) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = read(s)
	}
	slices.Sort(values)
	return values[len(values)/2]
}
