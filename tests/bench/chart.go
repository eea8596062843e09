package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// All dimensions are in pixels.
const (
	chartWidth = 940
	rowHeight  = 20
	plotTop    = 60
	plotLeft   = 450
	plotWidth  = 440
)

// drawChart draws each ratio as a bar from 1. The scale is logarithmic, so ratios of 0.5 and 2 have bars of equal length.
func drawChart(results []result) []byte {
	minExponent, maxExponent := -1.0, 1.0 // base-2 exponents
	for _, r := range results {
		minExponent = min(minExponent, math.Floor(math.Log2(r.ratio())))
		maxExponent = max(maxExponent, math.Ceil(math.Log2(r.ratio())))
	}
	computeX := func(ratio float64) float64 {
		return plotLeft + plotWidth*(math.Log2(ratio)-minExponent)/(maxExponent-minExponent)
	}
	bottom := plotTop + rowHeight*len(results)

	var svg bytes.Buffer
	drawText := func(x float64, y int, anchor, color, content string) {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, color, html.EscapeString(content))
	}
	drawBox := func(left, right float64, top, height int, color string) {
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", left, top, right-left, height, color)
	}

	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n", chartWidth, bottom+10)
	drawBox(0, chartWidth, 0, bottom+10, "white")
	drawText(10, 22, "start", "black", "Each case relative to its baseline server. Above 1×, the case's subject is better.")
	for exponent := minExponent; exponent <= maxExponent; exponent++ {
		ratio := math.Exp2(exponent)
		drawBox(computeX(ratio), computeX(ratio)+1, plotTop-5, bottom-plotTop+5, "#ddd")
		drawText(computeX(ratio), plotTop-10, "middle", "#666", fmt.Sprintf("%g×", ratio))
	}
	for i, r := range results {
		top, color := plotTop+rowHeight*i, "#2b6cb0"
		if r.ratio() < 1 {
			color = "#dd6b20"
		}
		drawText(10, top+14, "start", "black", r.name)
		drawText(240, top+14, "start", "#666", fmt.Sprintf("%s, %s", r.baseline, r.metric.unit))
		drawBox(computeX(min(1, r.ratio())), computeX(max(1, r.ratio())), top+3, rowHeight-6, color)
		drawText(computeX(max(1, r.ratio()))+6, top+14, "start", "black", fmt.Sprintf("%.2f×", r.ratio()))
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
