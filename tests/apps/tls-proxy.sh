# shellcheck shell=bash
# The scenario that the Caddy and HAProxy examples share. BASE_URL is the proxy's https URL for the name localhost.

# Creates the self-signed certificate that the proxy presents and the client trusts, and a script with compressible output.
create_tls_fixture() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost -keyout "$DIR/key.pem" -out "$DIR/cert.pem" 2>/dev/null
    cat "$DIR/cert.pem" "$DIR/key.pem" >"$DIR/site.pem"
    echo "echo str_repeat(' ', 4096);" >>"$DIR/index.php"
}

check() {
    # shellcheck disable=SC2034 # lib.sh reads it
    CURL_OPTIONS=(--cacert "$DIR/cert.pem" --ipv4 --interface 127.0.0.2)
    begin_step "PHP sees the visitor's address and host, and the https scheme"
    send_request / --http2; expect_status 200
    grep -q '^HTTP/2' "$TEMP_DIR/headers" || fail "the proxy did not negotiate HTTP/2"
    expect_json .address 127.0.0.2; expect_json .host "${BASE#https://}"; expect_json .scheme https; expect_json .protocol HTTP/1.1
    begin_step "a visitor cannot choose their address or scheme"
    send_request / -H 'X-Forwarded-For: 192.0.2.1' -H 'X-Forwarded-Proto: http'
    expect_json .address 127.0.0.2; expect_json .scheme https
    begin_step "the proxy compresses the response"
    send_request / --compressed -H 'Accept-Encoding: gzip'; expect_header_matches Content-Encoding '^gzip$'; expect_json .scheme https
    begin_step "a request body arrives, and the connection to rapira stays open"
    send_request / -d a=b; expect_status 200
    # State 03 is "connected".
    grep -q " 03 .* $DIR/app.sock\$" /proc/net/unix || fail "no connection is open"
}
