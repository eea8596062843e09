package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"
)

// showStatus implements rapira status. It returns an error unless the pool can serve, so it can be used as a health check.
func showStatus(pidfile, format string) error {
	reply, err := sendControlRequest(pidfile, "status", time.Now().Add(controlIOTimeout))
	if err != nil {
		if format == "prometheus" { // prints rapira_up 0, which replaces a textfile collector's stale values
			new(statusReport).writeMetrics(os.Stdout)
		}
		return err
	}
	switch r := reply.Report; format {
	case "json":
		err = json.NewEncoder(os.Stdout).Encode(r)
	case "prometheus":
		r.writeMetrics(os.Stdout)
	default:
		r.writeTable(os.Stdout)
	}
	if err == nil && !reply.Report.CanServe {
		return errors.New("the pool cannot serve")
	}
	return err
}

func (r *statusReport) writeTable(out io.Writer) {
	fmt.Fprintf(out, "master %d is %s: %s mode, %s pool of %d, generation %d, up %s\n",
		r.Pid, r.State, r.Mode, r.Pool, r.Processes, r.Generation, truncateToSeconds(r.Uptime))
	if len(r.Listen) > 0 {
		fmt.Fprintf(out, "listening on %s, accept queue %d\n", strings.Join(r.Listen, ", "), r.AcceptQueue)
	}
	if r.PreloadedClasses > 0 {
		fmt.Fprintf(out, "preloaded classes %d\n", r.PreloadedClasses)
	}
	fmt.Fprintf(out, "running %d, idle %d, handled %d, errors %d, recycles %d, crashes %d\n\n",
		r.Running, r.Idle, r.Handled, r.Errors, r.Recycles, r.Crashes)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SLOT\tPID\tGENERATION\tSTATE\tAGE\tMEMORY\tHANDLED\tERRORS\tREQUEST")
	for _, w := range r.Workers {
		request := ""
		if w.Method != "" {
			request = string(appendEscaped(nil, w.Method+" "+w.Path))
		}
		if w.RequestSeconds > 0 { // unknown for a worker of the previous master
			request += fmt.Sprintf(" (%.3fs)", w.RequestSeconds)
		}
		fmt.Fprintf(table, "%d\t%d\t%d\t%s\t%s\t%d MB\t%d\t%d\t%s\n", w.Slot, w.Pid, w.Generation, w.State,
			truncateToSeconds(w.Age), w.Memory>>20, w.Handled, w.Errors, request)
	}
	table.Flush()
}

func truncateToSeconds(seconds float64) time.Duration { return time.Duration(seconds) * time.Second }

// writeMetrics writes the Prometheus text format. No label contains client input, which would make the cardinality unbounded.
func (r *statusReport) writeMetrics(out io.Writer) {
	writeFamily := func(name, kind, help string) {
		fmt.Fprintf(out, "# HELP rapira_%s %s\n# TYPE rapira_%s %s\n", name, help, name, kind)
	}
	writeMetric := func(name, kind, help string, value any) {
		writeFamily(name, kind, help)
		fmt.Fprintf(out, "rapira_%s %v\n", name, value)
	}
	up := 0
	if r.CanServe {
		up = 1
	}
	writeMetric("up", "gauge", "Whether the pool can serve.", up)
	if r.Pid == 0 {
		return // the master did not respond
	}
	writeMetric("uptime_seconds", "gauge", "Age of the master.", r.Uptime)
	writeMetric("generation", "gauge", "Generation from which workers are forked.", r.Generation)
	writeMetric("processes", "gauge", "Size of a static pool, or maximum size of a scaling pool.", r.Processes)
	writeMetric("accept_queue", "gauge", "Connections that wait for a worker: not yet accepted, or in the handoff queue.", r.AcceptQueue)
	writeMetric("requests_total", "counter", "Responses sent, or jobs completed.", r.Handled)
	writeMetric("errors_total", "counter", "Responses with a status of 500 or above.", r.Errors)
	writeMetric("recycles_total", "counter", "Workers that exited gracefully.", r.Recycles)
	writeMetric("crashes_total", "counter", "Workers that crashed, failed to boot or were terminated.", r.Crashes)

	writeFamily("responses_total", "counter", "Responses by status class.")
	for i, count := range r.Responses.ByStatusClass {
		fmt.Fprintf(out, "rapira_responses_total{class=\"%dxx\"} %d\n", firstStatusClass+i, count)
	}
	writeFamily("request_duration_seconds", "histogram", "Time from the start of a request's execution to the end of its output.")
	r.Responses.writeHistogram(out, "rapira_request_duration_seconds")

	counts := map[string]int{}
	for _, w := range r.Workers {
		counts[w.State]++
	}
	writeFamily("workers", "gauge", "Workers by state.")
	for _, state := range workerStates {
		fmt.Fprintf(out, "rapira_workers{state=%q} %d\n", state, counts[state])
	}
	writeWorkerMetric := func(name, help string, value func(workerReport) any) {
		writeFamily(name, "gauge", help)
		for _, w := range r.Workers {
			fmt.Fprintf(out, "rapira_%s{slot=\"%d\",pid=\"%d\"} %v\n", name, w.Slot, w.Pid, value(w))
		}
	}
	writeWorkerMetric("worker_memory_bytes", "PHP's memory after its last request.", func(w workerReport) any { return w.Memory })
	writeWorkerMetric("worker_age_seconds", "Age of a worker.", func(w workerReport) any { return w.Age })
}

var errControlConnClosed = errors.New("the master closed the connection without a reply")

func (m *responseMetrics) writeHistogram(out io.Writer, name string) {
	var total int64
	for i, count := range m.ByDuration {
		bound := math.Inf(1)
		if i < len(durationBuckets) {
			bound = durationBuckets[i].Seconds()
		}
		total += count
		fmt.Fprintf(out, "%s_bucket{le=\"%v\"} %d\n", name, bound, total)
	}
	fmt.Fprintf(out, "%s_sum %v\n%[1]s_count %[3]d\n", name, float64(m.TotalMicroseconds)/1e6, total)
}

// sendControlRequest sends command, and repeats it if a restart closes the connection. A zero deadline means no timeout.
func sendControlRequest(pidfile, command string, deadline time.Time) (controlReply, error) {
	reply, err := exchangeControlMessages(pidfile, command, deadline)
	if err == errControlConnClosed {
		return exchangeControlMessages(pidfile, command, deadline)
	}
	return reply, err
}

func exchangeControlMessages(pidfile, command string, deadline time.Time) (reply controlReply, err error) {
	var conn *net.UnixConn
	err = withSocketAddress(pidfile, func(a *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, a)
		return err
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return reply, fmt.Errorf("no master is running on %s", pidfile)
	} else if err != nil {
		return reply, fmt.Errorf("cannot reach the master at %s: %w", controlPath(pidfile), err)
	}
	defer conn.Close()
	conn.SetDeadline(deadline)
	fmt.Fprintln(conn, command)
	if err := json.NewDecoder(conn).Decode(&reply); errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) {
		return reply, errControlConnClosed
	} else if err != nil {
		return reply, fmt.Errorf("the master did not respond: %w", err)
	}
	for _, warning := range reply.Warnings {
		fmt.Fprintf(os.Stderr, "rapira: %s\n", appendEscaped(nil, warning))
	}
	if reply.Error != "" {
		return reply, fmt.Errorf("%s failed: %s", strings.TrimSuffix(command, "-result"), reply.Error)
	}
	return reply, nil
}

func requestReload(pidfile string) error {
	_, err := sendControlRequest(pidfile, "reload", time.Time{})
	return err
}

func requestRestart(pidfile string) error {
	_, err := exchangeControlMessages(pidfile, "restart", time.Time{})
	if err == errControlConnClosed {
		_, err = sendControlRequest(pidfile, "restart-result", time.Time{})
	}
	return err
}
