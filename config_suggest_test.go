package main

import "testing"

func TestSuggestionRequiresSmallEditDistance(t *testing.T) {
	for word, expected := range map[string]string{
		"serv": "serve", "server": "serve", "wrok": "work", "STATUS": "status", "relaod": "reload",
		"": "", "x": "", "deploy": "", "index.php": "",
	} {
		if got := findClosestName(word, commandNames); got != expected {
			t.Errorf("%q: got %q, expected %q", word, got, expected)
		}
	}
}
