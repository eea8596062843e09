package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
)

type mode string

const (
	classic mode = "classic"
	worker  mode = "worker"
)

// A benchCase is one workload, run against a subject server and a baseline server.
type benchCase struct {
	name              string
	subject, baseline program
	tuning            tuning // applies to the subject, and to a baseline that is rapiraBaseline

	mode       mode   // rapira's mode; php-fpm runs the classic script of the same site
	site       string // an application in tests/apps, a name in scripts/, or "files"
	pool       string
	workers    int
	unixSocket bool
	accessLog  bool
	ruleCount  int // of rewrites, and of header rules, in rapira's configuration

	request     request
	connections int
	requestRate int // requests per second over all connections, for fixedRateP99
	minSeconds  int // a lower bound for the -seconds flag
	metric      metric
	concurrent  bool // both servers run at the same time, so that variations in CPU speed affect both equally

	minRatio float64 // the target for the ratio
	maxValue float64 // the target for the subject's value, in the metric's unit; replaces minRatio
}

func (c benchCase) withDefaults() benchCase {
	c.subject = cmp.Or(c.subject, rapira)
	c.baseline = cmp.Or(c.baseline, nginxFPM)
	c.mode = cmp.Or(c.mode, classic)
	c.site = cmp.Or(c.site, "hello")
	c.pool = cmp.Or(c.pool, "static")
	c.workers = cmp.Or(c.workers, 1)
	c.connections = cmp.Or(c.connections, 32)
	c.request.expectedStatus = cmp.Or(c.request.expectedStatus, 200)
	if c.metric.unit == "" {
		c.metric = wrkRate
	}
	if c.maxValue == 0 {
		c.minRatio = cmp.Or(c.minRatio, 1)
	}
	return c
}

// withBaselineBinary returns the case with the binary of the -baseline flag as its baseline. Consecutive rounds differ
// by much more than 3%, so the servers run concurrently, and CPU time per request replaces the request rate.
func (c benchCase) withBaselineBinary() benchCase {
	c.baseline, c.minRatio, c.maxValue = rapiraBaseline, 0.97, 0
	c.concurrent = c.metric.generateLoad != nil
	if c.metric.unit == requestsPerSecond {
		c.metric.unit = cpuMicroseconds
	}
	return c
}

// getDuration returns the duration of the load in one round.
func (c benchCase) getDuration() time.Duration {
	return time.Duration(max(*roundSeconds, c.minSeconds)) * time.Second
}

// A trial is one server's part in one round of a case.
type trial struct {
	benchCase
	env           *environment
	program       program
	warmupBarrier func() // in a concurrent case, blocks until the other server has warmed up too
}

// A sample is the outcome of a trial. A metric without load sets only value.
type sample struct {
	value float64       // in the metric's unit
	cpu   time.Duration // per request, summed over the server's processes
	p99   time.Duration
}

// A result is one round of a case.
type result struct {
	benchCase
	subjectSample, baselineSample sample
	ratioLow, ratioHigh           float64 // set by compareServers: the confidence interval of the median ratio
}

// compareServers returns the round with the median score. CPU speed varies from second to second,
// so each sample is compared only with the other sample of its round.
func (c benchCase) compareServers(env *environment) (result, error) {
	if _, err := env.getSite(c.site); err != nil { // builds the site, so that concurrent trials only read env.sites
		return result{}, err
	}
	results, ratios := make([]result, *roundCount), make([]float64, *roundCount)
	for i := range results {
		var err error
		if results[i], err = c.runRound(env, i%2); err != nil {
			return result{}, err
		}
		ratios[i] = results[i].ratio()
	}
	slices.SortFunc(results, func(a, b result) int { return cmp.Compare(a.score(), b.score()) })
	median := results[(len(results)-1)/2]
	median.ratioLow, median.ratioHigh = computeMedianInterval(ratios)
	return median, nil
}

// computeMedianInterval returns a distribution-free confidence interval of about 95% for the median of values.
// With fewer than six values it returns the minimum and maximum, which have a lower confidence.
func computeMedianInterval(values []float64) (low, high float64) {
	sorted, count := slices.Sorted(slices.Values(values)), float64(len(values))
	index := max(0, int(math.Round(count/2-0.98*math.Sqrt(count)))-1)
	return sorted[index], sorted[len(sorted)-1-index]
}

// runRound starts with the subject if firstSide is 0 and with the baseline if it is 1.
func (c benchCase) runRound(env *environment, firstSide int) (result, error) {
	var running, warming sync.WaitGroup
	warming.Add(2)
	var samples [2]sample
	var errs [2]error
	programs := [2]program{c.subject, c.baseline}
	for _, side := range []int{firstSide, 1 - firstSide} {
		running.Go(func() {
			markWarm := sync.OnceFunc(warming.Done)
			defer markWarm()
			t := trial{benchCase: c, env: env, program: programs[side], warmupBarrier: func() { markWarm(); warming.Wait() }}
			if side == 1 && t.program != rapiraBaseline {
				t.tuning = untuned
			}
			var err error
			if samples[side], err = t.takeSample(); err != nil {
				errs[side] = fmt.Errorf("%s: %w", t.program, err)
			}
		})
		if !c.concurrent {
			running.Wait()
		}
	}
	running.Wait()
	return result{benchCase: c, subjectSample: samples[0], baselineSample: samples[1]}, cmp.Or(errs[:]...)
}

// score is the quantity that the target constrains, with the sign chosen so that higher is better.
func (r result) score() float64 {
	if r.maxValue > 0 {
		return -r.subjectSample.value
	}
	return r.ratio()
}

// ratio is above 1 when the subject is better than the baseline, in every unit.
func (r result) ratio() float64 {
	if r.metric.unit == requestsPerSecond {
		return r.subjectSample.value / r.baselineSample.value
	}
	return r.baselineSample.value / r.subjectSample.value
}

func (r result) meetsTarget() bool {
	if r.maxValue > 0 {
		return r.subjectSample.value <= r.maxValue
	}
	return r.ratio() >= r.minRatio
}
