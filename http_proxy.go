package main

import (
	"net/netip"
	"slices"
	"strings"
)

// connAddresses are the two endpoints of a connection, formatted for $_SERVER.
type connAddresses struct {
	remoteAddr, remotePort string
	serverAddr, serverPort string
	trusted                bool // the peer is one of http.trusted_proxies
}

func (cfg *config) isTrustedProxy(ip netip.Addr) bool {
	return slices.ContainsFunc(cfg.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// A clientInfo identifies the client of a request, after the headers of trusted proxies have been applied.
type clientInfo struct {
	addr   string
	scheme string // empty unless a trusted proxy sent X-Forwarded-Proto
}

func (cfg *config) resolveClient(addresses *connAddresses, r *request) clientInfo {
	client := clientInfo{addr: addresses.remoteAddr}
	if !addresses.trusted {
		return client
	}
	var hops []string
	for _, h := range r.headers {
		switch h.name {
		case "X-FORWARDED-FOR":
			hops = append(hops, strings.Split(h.value, ",")...)
		case "X-FORWARDED-PROTO":
			// Only the last item of a list was set by the trusted peer.
			_, last, _ := strings.CutLast(","+h.value, ",")
			if last = strings.ToLower(trimOWS(last)); last == "http" || last == "https" {
				client.scheme = last
			}
		}
	}
	// An entry is reliable only if the proxy to its right is trusted, so the loop ends at the first untrusted address.
	for _, hop := range slices.Backward(hops) {
		ip, err := netip.ParseAddr(trimOWS(hop))
		if err != nil {
			withPort, _ := netip.ParseAddrPort(trimOWS(hop))
			ip = withPort.Addr()
		}
		if !ip.IsValid() {
			break
		}
		ip = ip.Unmap().WithZone("")
		if client.addr = ip.String(); !cfg.isTrustedProxy(ip) {
			break
		}
	}
	return client
}
