package main

import (
	"math/rand/v2"
	"net/netip"
	"testing"
)

var proxyConfig = &config{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8")}}

func resolveTestClient(trusted bool, name string, values ...string) clientInfo {
	r := &request{}
	for _, value := range values {
		r.headers = append(r.headers, header{name, value})
	}
	return proxyConfig.resolveClient(&connAddresses{remoteAddr: "10.0.0.1", trusted: trusted}, r)
}

func TestClientAddressIsRightmostUntrustedHop(t *testing.T) {
	for _, c := range []struct {
		values   []string
		expected string
	}{
		{nil, "10.0.0.1"},
		{[]string{""}, "10.0.0.1"},
		{[]string{"192.0.2.1"}, "192.0.2.1"},
		{[]string{"192.0.2.1, 192.0.2.2,\t10.0.0.2,fd00::1"}, "192.0.2.2"},
		{[]string{"192.0.2.1", "192.0.2.2", "10.0.0.2"}, "192.0.2.2"},
		{[]string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		{[]string{"192.0.2.1, unknown, 10.0.0.2"}, "10.0.0.2"},
		{[]string{"192.0.2.1:5000"}, "192.0.2.1"},
		{[]string{"[2001:DB8:0::1]:5000"}, "2001:db8::1"},
		{[]string{"192.0.2.1, ::ffff:10.0.0.2"}, "192.0.2.1"},
		{[]string{"fe80::1%<script>"}, "fe80::1"},
	} {
		if got := resolveTestClient(true, "X-FORWARDED-FOR", c.values...).addr; got != c.expected {
			t.Errorf("%q: got %s, expected %s", c.values, got, c.expected)
		}
		if got := resolveTestClient(false, "X-FORWARDED-FOR", c.values...).addr; got != "10.0.0.1" {
			t.Errorf("%q from an untrusted peer: got %s", c.values, got)
		}
	}
}

func TestSchemeComesOnlyFromTrustedPeer(t *testing.T) {
	for value, expected := range map[string]string{"https": "https", "HTTPS": "https", "https, http": "http", "https, ftp": "", "": ""} {
		if got := resolveTestClient(true, "X-FORWARDED-PROTO", value).scheme; got != expected {
			t.Errorf("%q: got %q, expected %q", value, got, expected)
		}
		if got := resolveTestClient(false, "X-FORWARDED-PROTO", value).scheme; got != "" {
			t.Errorf("%q from an untrusted peer: got %q", value, got)
		}
	}
}

func TestForgedForwardedForIsIgnored(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 5000 {
		forged := joinRandom(random, 6, "10.0.0.9", "192.0.2.9", "::1", ",", " ", ":80", "[", "]", "%", `"`)
		if got := resolveTestClient(true, "X-FORWARDED-FOR", forged+", 192.0.2.1").addr; got != "192.0.2.1" {
			t.Fatalf("%q before the proxy's entry gives %s", forged, got)
		}
		if ip, err := netip.ParseAddr(resolveTestClient(true, "X-FORWARDED-FOR", forged).addr); err != nil || ip.Zone() != "" {
			t.Fatalf("%q gives %s: %v", forged, ip, err)
		}
	}
}
