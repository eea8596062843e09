package main

import (
	"fmt"
	"slices"
	"time"
)

func (s *supervisor) checkBootTimeouts() {
	for _, c := range slices.Clone(s.children) {
		timedOut := s.now.sub(c.startedAt) >= s.cfg.ControlTimeout
		switch {
		case c.state == childBooting && s.isJobMode() && s.now.sub(c.startedAt) >= s.computeJobReadyDelay(c):
			s.onReady(c)
		case c.state == childForking && timedOut:
			if c.gen.engine == engineUp {
				c.gen.killAt = s.now
			}
			s.processes.cancelSpawn(c)
			c.failure = s.formatTimeout("fork")
			s.onExit(c, "")
		case c.state == childBooting && timedOut && !c.termination.isRequested(),
			c.state == childServing && !c.termination.isRequested() && s.exceedsStateTimeout(c, entryStarting, s.cfg.ControlTimeout): // a second boot, after a fatal error
			c.failure = s.formatTimeout("boot")
			if c.state == childBooting {
				c.termination.forceStop("hung boot", s.now)
			} else {
				s.processes.requestDrain(c) // so that it hands off its connections before SIGTERM
				c.termination.forceStop("hung boot", s.now.add(hungBootDrainDelay))
			}
		}
	}
}

func (s *supervisor) formatTimeout(operation string) string {
	return fmt.Sprintf("%s timed out after %v (supervisor.process_control_timeout_secs)", operation, s.cfg.ControlTimeout)
}

// computeJobReadyDelay returns the uptime after which a job script that has not called keep_running counts as ready.
// The delay is longer for a new release if the previous one calls keep_running, because the new one is then probably hung.
func (s *supervisor) computeJobReadyDelay(c *child) time.Duration {
	if !c.gen.hadReadyWorker && s.doJobsCallKeepRunning() {
		return max(jobMinUptime, s.cfg.ControlTimeout/2)
	}
	return jobMinUptime
}

func (s *supervisor) doJobsCallKeepRunning() bool {
	return s.takeover.jobsCallKeepRunning || s.findWorker(func(c *child) bool { return s.entryFor(c).handled.Load() > 0 }) != nil
}

// computeBootCapacity returns how many more workers of g may start now.
func (s *supervisor) computeBootCapacity(g *generation) int {
	capacity := maxPendingForks - s.countWorkers(func(c *child) bool { return c.state == childForking })
	if s.isJobMode() { // a job's boot cannot time out
		return capacity
	}
	bootingCount := s.countWorkers(func(c *child) bool { return c.gen == g && c.state < childServing })
	return min(capacity, computeMaxConcurrentBoots(s.cpuCount, g.bootCPUTime, s.cfg.ControlTimeout)-bootingCount)
}

// computeMaxConcurrentBoots returns the number of boots that together keep the CPUs busy for a quarter of timeout,
// so that they do not time out by competing for CPU time. It is cpuCount while bootCPUTime is unknown (0).
func computeMaxConcurrentBoots(cpuCount int, bootCPUTime, timeout time.Duration) int {
	if bootCPUTime == 0 {
		return cpuCount
	}
	return cpuCount * max(int(timeout/4/bootCPUTime), 1)
}
