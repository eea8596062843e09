package main

import (
	"fmt"
	"strings"
	"time"
)

const rowFormat = "%-33s %-7s %8s %8s %-8s %8s %8s %7s %8s %7s %-13s %-12s %-6s %s\n"

func printHeading() {
	fmt.Printf("Each row is the median of %d rounds of %d s. A ratio above 1 means that the subject is better.\n", *roundCount, *roundSeconds)
	fmt.Print("The interval is a 95% confidence interval for the median ratio, or its range in fewer than 6 rounds.\n\n")
	fmt.Printf(rowFormat, "", "", "", "", "", "CPU µs", "/request", "p99", "ms", "", "", "", "", "")
	fmt.Printf(rowFormat, "case", "mode", "subject", "baseline", "", "subject", "baseline", "subject", "baseline", "ratio", "interval", "target", "", "baseline")
}

// formatCells returns the columns of both the printed table and the TSV file.
func (r result) formatCells() []any {
	verdict := "met"
	if !r.meetsTarget() {
		verdict = "MISSED"
	}
	subject, baseline := r.subjectSample, r.baselineSample
	return []any{
		r.name, r.mode, formatNumber(subject.value), formatNumber(baseline.value), r.metric.unit,
		formatNumber(toMilliseconds(subject.cpu) * 1000), formatNumber(toMilliseconds(baseline.cpu) * 1000),
		formatNumber(toMilliseconds(subject.p99)), formatNumber(toMilliseconds(baseline.p99)),
		fmt.Sprintf("%.3f", r.ratio()), fmt.Sprintf("%.3f-%.3f", r.ratioLow, r.ratioHigh), r.formatTarget(), verdict, r.baseline,
	}
}

func (r result) formatTarget() string {
	if r.maxValue > 0 {
		return fmt.Sprintf("<=%g %s", r.maxValue, r.metric.unit)
	}
	return fmt.Sprintf(">=%g", r.minRatio)
}

// formatNumber returns at least three digits. A value of 0 was not measured, and becomes "-".
func formatNumber(value float64) string {
	switch {
	case value == 0:
		return "-"
	case value < 10:
		return fmt.Sprintf("%.2f", value)
	case value < 100:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.0f", value)
}

func printResult(r result) {
	fmt.Printf(rowFormat, r.formatCells()...)
}

func printSummary(results []result, elapsed time.Duration) {
	metCount := 0
	for _, r := range results {
		if r.meetsTarget() {
			metCount++
		}
	}
	fmt.Printf("\n%d of %d targets met, in %s\n", metCount, len(results), elapsed.Round(time.Second))
}

func formatTSV(results []result) []byte {
	columns := strings.Fields(`case mode subject baseline unit subject_cpu_us baseline_cpu_us subject_p99_ms baseline_p99_ms
		ratio ratio_interval target verdict baseline_name`)
	text := []byte(strings.Join(columns, "\t") + "\n")
	format := strings.Repeat("%s\t", len(columns)-1) + "%s\n"
	for _, r := range results {
		text = fmt.Appendf(text, format, r.formatCells()...)
	}
	return text
}
