package main

import "testing"

func TestEncodingQuality(t *testing.T) {
	for list, expected := range map[string]float64{
		"": 0, "br": 0, "gzipped": 0, "gzip": 1, "br, GZIP": 1, "gzip;q=0": 0, "gzip ; Q=0.5 , br": 0.5, "gzip;q=bad": 0,
		"*": 1, "*;q=0.1": 0.1, "*, gzip;q=0": 0, "gzip, *;q=0": 1,
	} {
		if got := getEncodingQuality(list, "gzip"); got != expected {
			t.Errorf("%q: got %v, expected %v", list, got, expected)
		}
	}
}
