package main

import "strings"

// A byteClass is a set of bytes from HTTP's grammar (RFC 9110).
type byteClass uint8

const (
	tokenByte          byteClass = 1 << iota
	safeHeaderNameByte           // allowed in a header name that maps to a unique key in $_SERVER
	valueByte                    // allowed in a header value
	targetByte                   // as in nginx: anything but a space or a control character
	hostByte
	digitByte
	hexByte
)

var byteClasses = func() (table [256]byteClass) {
	const digits, letters = "0123456789", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	add := func(class byteClass, members string) {
		for _, b := range []byte(members) {
			table[b] |= class
		}
	}
	for b := '!'; b <= 0xff; b++ {
		if b != 0x7f {
			table[b] = valueByte | targetByte
		}
	}
	add(valueByte, " \t")
	add(tokenByte, digits+letters+"!#$%&'*+-.^_`|~")
	add(safeHeaderNameByte, digits+letters+"-")
	add(hostByte, digits+letters+"-._~%!$&'()*+,;=:[]")
	add(digitByte, digits)
	add(hexByte, digits+"abcdefABCDEF")
	return table
}()

func isInClass(b byte, class byteClass) bool { return byteClasses[b]&class != 0 }

func allInClass(s string, class byteClass) bool {
	for i := range len(s) {
		class &= byteClasses[s[i]]
	}
	return class != 0
}

// trimOWS removes optional whitespace: leading and trailing spaces and tabs.
func trimOWS(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}

// equalFold compares s with an ASCII word, ignoring case. The length check stops U+212A (Kelvin sign) from matching k.
func equalFold(s, word string) bool { return len(s) == len(word) && strings.EqualFold(s, word) }

// hasToken reports whether the comma-separated list contains word, ignoring case.
func hasToken(list, word string) bool {
	for item := range strings.SplitSeq(list, ",") {
		if equalFold(trimOWS(item), word) {
			return true
		}
	}
	return false
}
