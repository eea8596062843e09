package main

import (
	"cmp"
	"os"
	"slices"
	"strings"
)

// A statusReport is the master's state, as rapira status prints it in JSON.
type statusReport struct {
	Pid              int           `json:"pid"`
	State            serviceState  `json:"state"`
	CanServe         bool          `json:"can_serve"`
	Mode             executionMode `json:"mode"`
	Pool             poolMode      `json:"pool"`
	Processes        int           `json:"processes"`
	Generation       int           `json:"generation"`
	Uptime           float64       `json:"uptime_seconds"`
	Listen           []string      `json:"listen"`
	StatusListen     string        `json:"status_listen,omitempty"`
	AcceptQueue      int           `json:"accept_queue"`
	Running          int           `json:"running"`
	Idle             int           `json:"idle"`
	PreloadedClasses int           `json:"preloaded_classes"`
	counters
	Responses responseMetrics `json:"responses"`
	Workers   []workerReport  `json:"workers"`

	slots []counters
}

type workerReport struct {
	Slot           int     `json:"slot"`
	Pid            int     `json:"pid"`
	Generation     int     `json:"generation"`
	State          string  `json:"state"`
	Age            float64 `json:"age_seconds"`
	Memory         int64   `json:"memory_bytes"`
	Handled        int64   `json:"handled"`
	Errors         int64   `json:"errors"`
	Method         string  `json:"method,omitempty"`
	Path           string  `json:"path,omitempty"`
	RequestSeconds float64 `json:"request_seconds,omitempty"`
}

var workerStates = []string{"starting", "idle", "busy", "draining", "transferring"}

func (m *master) buildStatusReport() *statusReport {
	s := m.supervisor
	r := &statusReport{
		Pid: os.Getpid(), State: s.state, CanServe: s.canServe(), Mode: m.cfg.ExecutionMode, Pool: m.cfg.PoolMode,
		Processes: m.cfg.Processes, Generation: s.findSpawnGeneration().id, Uptime: s.now.sub(m.startedAt).Seconds(),
		Listen: m.listeners.getURLs(), AcceptQueue: m.countPendingConns(), Workers: []workerReport{},
		StatusListen: strings.Join(m.statusListeners.getURLs(), ""), Responses: s.exitedResponses,
	}
	if set := s.findSpawnGeneration().preload; set != nil {
		r.PreloadedClasses = set.classCount
	}
	for _, slot := range s.slots {
		r.slots = append(r.slots, slot.counters)
	}
	for _, c := range s.children {
		w := s.buildWorkerReport(c)
		r.Workers = append(r.Workers, w)
		r.Responses.addMetrics(&s.entryFor(c).responses)
		r.slots[c.slot].add(counters{Handled: w.Handled, Errors: w.Errors})
		if w.State != "transferring" {
			r.Running++
		}
		if w.State == "idle" {
			r.Idle++
		}
	}
	for _, slot := range r.slots {
		r.add(slot)
	}
	return r
}

func (s *supervisor) buildWorkerReport(c *child) workerReport {
	w := workerReport{Slot: c.slot, Pid: c.pid, Generation: c.gen.id, Age: s.now.sub(c.startedAt).Seconds()}
	entry := s.entryFor(c)
	w.Memory, w.Handled, w.Errors = entry.memory.Load(), entry.handled.Load(), entry.errors.Load()
	if w.Method, w.Path = entry.getCurrentRequest(); w.Method != "" {
		w.RequestSeconds = max(s.now.sub(monotonicTime(entry.stateSince.Load())).Seconds(), 0)
	}
	switch state := entry.state.Load(); {
	case state == entryTransferring:
		w.State = "transferring"
	case c.termination.isRequested():
		w.State = "draining"
	case c.state < childServing || state == entryStarting:
		w.State = "starting"
	case state == entryIdle:
		w.State = "idle"
	default:
		w.State = "busy"
	}
	return w
}

// logStatus handles SIGUSR1.
func (r *statusReport) logStatus() {
	logs.master.Info("status", "running", r.Running, "idle", r.Idle, "generation", r.Generation)
	workers := make([]workerReport, len(r.slots))
	for _, w := range slices.Backward(r.Workers) { // if a slot has two workers, report the older one
		if w.State != "transferring" {
			workers[w.Slot] = w
		}
	}
	for i, slot := range r.slots {
		logs.master.Info("status", "slot", i, "pid", workers[i].Pid, "state", cmp.Or(workers[i].State, "free"),
			"handled", slot.Handled, "errors", slot.Errors, "recycles", slot.Recycles)
	}
}
