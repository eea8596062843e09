package main

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestPreconditionsAndRangesSelectFileRange(t *testing.T) {
	const before, modified = "Sun, 03 Jan 2027 23:59:59 GMT", "Mon, 04 Jan 2027 00:00:00 GMT"
	all, unchanged := fileRange{status: 200, length: 10}, fileRange{status: 304}
	firstTwo, unsatisfiable := fileRange{206, 0, 2, "bytes 0-1/10"}, fileRange{status: 416, contentRange: "bytes */10"}
	for headers, expected := range map[string]fileRange{
		"A: b":                                                   all,
		`If-None-Match: "x", W/"tag"`:                            unchanged,
		`If-None-Match: *`:                                       unchanged,
		`If-None-Match: "x"`:                                     all,
		"If-Modified-Since: " + modified:                         unchanged,
		"If-Modified-Since: " + before:                           all,
		"If-Modified-Since: yesterday":                           all,
		`If-Match: "tag"`:                                        all,
		`If-Match: "x"`:                                          {status: 412},
		"If-Unmodified-Since: " + before:                         {status: 412},
		"Range: bytes=0-1":                                       firstTwo,
		"Range: bytes=7-":                                        {206, 7, 3, "bytes 7-9/10"},
		"Range: bytes=7-99":                                      {206, 7, 3, "bytes 7-9/10"},
		"Range: bytes=-3":                                        {206, 7, 3, "bytes 7-9/10"},
		"Range: bytes=-99":                                       {206, 0, 10, "bytes 0-9/10"},
		"Range: bytes=10-":                                       unsatisfiable,
		"Range: bytes=-0":                                        unsatisfiable,
		"Range: bytes=0-1,4-5":                                   all,
		`If-None-Match: "TAG"`:                                   all,
		`If-Match: "TAG"`:                                        {status: 412},
		"If-None-Match: \"x\"\r\nIf-None-Match: \"tag\"":         unchanged,
		"If-Match: \"x\"\r\nIf-Match: \"tag\"":                   all,
		"Range: Bytes=0-1":                                       firstTwo,
		"Range: lines=0-1":                                       all,
		"Range: bytes=0-1\r\nIf-Range: \"tag\"":                  firstTwo,
		"Range: bytes=0-1\r\nIf-Range: \"x\"":                    all,
		"Range: bytes=0-1\r\nIf-Range: " + modified:              firstTwo,
		"If-None-Match: \"x\"\r\nIf-Modified-Since: " + modified: all,
	} {
		r := &request{headers: parseStream(getHeaders+headers+"\r\n\r\n", splitNone).requests[0].headers}
		if got := evaluatePreconditions(r, `"tag"`, time.Date(2027, 1, 4, 0, 0, 0, 5e8, time.UTC), 10); got != expected {
			t.Errorf("%q: got %+v, expected %+v", headers, got, expected)
		}
	}
}

func TestRandomPreconditionsMatchNetHTTP(t *testing.T) {
	modified := time.Date(2027, 1, 4, 0, 0, 0, 5e8, time.UTC)
	tags := []string{`"tag"`, `W/"tag"`, `"x"`, `"x" , "tag"`, `"x",W/"tag"`, `tag`, "*"}
	dates := []string{"never"}
	for _, layout := range []string{http.TimeFormat, "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC} {
		for _, shift := range []time.Duration{-time.Second, 0, time.Second} {
			dates = append(dates, modified.Add(shift).Format(layout))
		}
	}
	var ranges []string
	bounds := []string{"", "0", "1", "03", "9", "10", "11", "9223372036854775807", "x"}
	for _, from := range bounds {
		for _, to := range bounds {
			ranges = append(ranges, "bytes="+from+"-"+to)
		}
	}
	choices := []struct {
		name   string
		values []string
	}{
		{"IF-MATCH", tags}, {"IF-NONE-MATCH", tags}, {"IF-MODIFIED-SINCE", dates}, {"IF-UNMODIFIED-SINCE", dates},
		{"IF-RANGE", append(tags[:3:3], dates...)}, {"RANGE", ranges},
	}

	random := rand.New(rand.NewPCG(11, 12))
	for range 20000 {
		actualRequest, referenceRequest := &request{}, &http.Request{Method: "GET", Header: http.Header{}}
		for _, c := range choices {
			if value := c.values[random.IntN(len(c.values))]; c.name == "RANGE" || random.IntN(4) == 0 {
				actualRequest.headers = append(actualRequest.headers, header{c.name, value})
				referenceRequest.Header.Set(c.name, value)
			}
		}
		content := "0123456789"[:1+random.IntN(10)]
		expected := httptest.NewRecorder()
		expected.Header().Set("ETag", `"tag"`)
		http.ServeContent(expected, referenceRequest, "a.txt", modified, strings.NewReader(content))
		expectedRange := expected.Header().Get("Content-Range")
		if expected.Code == http.StatusPartialContent && expected.Body.Len() == 0 {
			expected.Code = http.StatusRequestedRangeNotSatisfiable // net/http lets "bytes=-0" through
		}
		got := evaluatePreconditions(actualRequest, `"tag"`, modified, int64(len(content)))
		body := content[got.offset : got.offset+got.length]
		if got.status != expected.Code || got.status < 300 && (body != expected.Body.String() || got.contentRange != expectedRange) {
			t.Fatalf("%v of %q: got %+v, expected %d %q %q", actualRequest.headers, content, got, expected.Code, expectedRange, expected.Body)
		}
	}
}

func TestRangeOnEmptyFileIsIgnored(t *testing.T) {
	for _, value := range []string{"bytes=0-", "bytes=0-9", "bytes=-1"} {
		if got := evaluatePreconditions(&request{headers: []header{{"RANGE", value}}}, `"tag"`, time.Now(), 0); got != (fileRange{status: 200}) {
			t.Errorf("%s: got %+v, expected status 200", value, got)
		}
	}
}
