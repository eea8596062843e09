package main

import "strings"

// findClosestName returns the name in known with the smallest edit distance to word, or "" if none is close.
func findClosestName(word string, known []string) string {
	word = strings.ToLower(word)
	best, minDistance := "", len(word)
	for _, name := range known {
		if distance := computeEditDistance(word, name); distance < minDistance && distance <= (len(name)+1)/3 {
			best, minDistance = name, distance
		}
	}
	return best
}

// computeEditDistance returns the number of insertions, deletions, substitutions and transpositions that turn a into b.
func computeEditDistance(a, b string) int {
	secondPreviousRow, previousRow, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		secondPreviousRow, previousRow, row = previousRow, row, secondPreviousRow
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(previousRow[j], previousRow[j+1], row[j]) + 1
			if a[i] == b[j] {
				row[j+1] = previousRow[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], secondPreviousRow[j-1]+1)
			}
		}
	}
	return row[len(b)]
}

// formatSuggestion returns the suffix of an error message that suggests name, or "" if name is empty.
func formatSuggestion(name string) string {
	if name == "" {
		return ""
	}
	return "; did you mean " + name + "?"
}
