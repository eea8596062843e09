#!/usr/bin/env bash
# WordPress 6.1 from Debian's packages, on a private MariaDB. See lib.sh for usage.
# Its check empties the database, and installs the site again over HTTP.
APP=wordpress
source "$(dirname "$0")/lib.sh"

run_sql() { mariadb --no-defaults --protocol=socket --socket="$DIR/db/sock" --user="$(id -un)" -e "$1"; }

# The PID may have been reused, so this checks the command line.
is_database_stopped() { ! grep -qszxF -- "--datadir=$DIR/db/data" "/proc/$1/cmdline"; }

teardown() {
    [[ -s $DIR/db/pid ]] || return 0
    local pid; pid=$(<"$DIR/db/pid")
    is_database_stopped "$pid" || kill "$pid"
    wait_until is_database_stopped "$pid" || die "MariaDB (pid $pid) did not stop"
}

start_database() {
    local options=(--no-defaults --datadir="$DIR/db/data" --user="$(id -un)" --tmpdir="$DIR/db"
        --skip-networking --skip-name-resolve --innodb-log-file-size=16M --innodb-flush-log-at-trx-commit=0)
    mkdir "$DIR/db"
    mariadb-install-db "${options[@]}" --skip-test-db --auth-root-socket-user="$(id -un)" >"$DIR/db/log" 2>&1 ||
        die "mariadb-install-db failed: $(tail "$DIR/db/log")"
    setsid mariadbd "${options[@]}" --socket="$DIR/db/sock" --pid-file="$DIR/db/pid" <&- >>"$DIR/db/log" 2>&1 &
    wait_until run_sql 'DO 1' 2>>"$DIR/db/log" || die "MariaDB did not start: $(tail "$DIR/db/log")"
    run_sql "CREATE DATABASE wp; CREATE USER wp@localhost IDENTIFIED BY 'fixture'; GRANT ALL ON wp.* TO wp@localhost"
}

setup() {
    local link www=$DIR/www
    ((${#DIR} < 96)) || die "DIR is too long for a unix socket"
    # Without nginx, php8.2-fpm and php, apt would choose Apache to satisfy WordPress.
    install_packages nginx php8.2-fpm php php8.2-{mysql,gd,curl,mbstring,xml} mariadb-server \
        wordpress wordpress-theme-twentytwentythree
    teardown
    reset_directory
    cp -a /usr/share/wordpress "$www"
    # Debian's symlinks point outside the document root. The relative ones need absolute targets in the copy.
    while IFS= read -r link; do
        ln -sfn "$(realpath "/usr/share/wordpress/$link")" "$www/$link"
    done < <(find "$www" -type l -printf '%P\n')
    rm "$www/.htaccess" "$www/wp-config.php"
    copy_app
    echo '# private-detail' >"$www/.htaccess"
    install -d -m 777 "$www/wp-content/uploads"
    start_database
    php8.2 "$DIR/install.php" >&2
    echo "$www"
}

check() {
    local i nonce rest id media url password www=$DIR/www
    begin_step "empty the database"
    run_sql 'DROP DATABASE wp; CREATE DATABASE wp' || fail "MariaDB is not running; run setup"
    find "$www/wp-content/uploads" -mindepth 1 -delete
    begin_step "/ redirects to the installer"
    send_request /; expect_status 302; expect_redirect "$BASE/wp-admin/install.php"
    begin_step "install"
    send_request '/wp-admin/install.php?step=2' -d weblog_title=Workload -d user_name=admin -d admin_password=fixture-pass \
        -d admin_password2=fixture-pass -d pw_weak=1 -d admin_email=admin@example.invalid -d blog_public=0
    expect_status 200; expect_body_contains 'Success!'
    begin_step "front page"
    send_request /; expect_status 200; expect_body_contains 'Hello world!'; expect_body_contains "$BASE/wp-includes/"
    begin_step "the installer's loopback request found pretty permalinks (needs 2 PHP workers)"
    extract_match url "href=\"\\K[^\"]*/hello-world/"; expect_body_excludes /index.php/20
    begin_step "/wp-admin gets its trailing slash and keeps the query"
    send_request '/wp-admin?a=1'; expect_status '301|302|307|308'; expect_redirect "$BASE/wp-admin/?a=1"
    begin_step "/wp-admin/ runs its own index.php, which asks for a login"
    send_request /wp-admin/; expect_status 302; expect_header_matches Location '/wp-login\.php\?redirect_to=.*wp-admin%2F&reauth=1'
    begin_step "log in"
    send_request /wp-login.php; expect_status 200
    send_request /wp-login.php -d log=admin -d pwd=wrong -d testcookie=1; expect_status 200; expect_body_contains login_error
    send_request /wp-login.php -d log=admin -d pwd=fixture-pass -d testcookie=1; expect_status 302; expect_redirect "$BASE/wp-admin/"
    expect_header_matches Set-Cookie 'path=/wp-admin'; expect_header_matches Set-Cookie wordpress_logged_in_
    begin_step "dashboard"
    send_request /wp-admin/; expect_status 200; expect_body_contains '<h1>Dashboard</h1>'
    begin_step "concatenated admin styles, and their 304"
    url='/wp-admin/load-styles.php?c=0&dir=ltr&load%5Bchunk_0%5D=common,forms'
    send_request "$url"; expect_status 200; expect_header_matches Content-Type '^text/css'; expect_body_contains '#wpwrap'
    send_request "$url" -H "If-None-Match: $(get_header Etag)"; expect_status 304
    begin_step "choose /%postname%/ permalinks"
    send_request /wp-admin/options-permalink.php; expect_status 200; extract_match nonce 'name="_wpnonce" value="\K[^"]+'
    cp "$TEMP_DIR/body" "$TEMP_DIR/permalink-page"
    send_request /wp-admin/options-permalink.php -d "_wpnonce=$nonce" -d selection=custom --data-urlencode 'permalink_structure=/%postname%/'
    expect_status 302
    send_request /wp-admin/options-permalink.php; expect_status 200; expect_body_contains 'value="/%postname%/"'
    begin_step "upload a 1.4 MB image in the media library"
    make_png "$TEMP_DIR/photo.png" 800 600
    send_request /wp-admin/media-new.php; expect_status 200; extract_match nonce 'name="_wpnonce" value="\K[^"]+'
    send_request /wp-admin/async-upload.php -F action=upload-attachment -F "_wpnonce=$nonce" -F "async-upload=@$TEMP_DIR/photo.png;filename=写真 1.png"
    expect_status 200; expect_json .success true
    media=$(jq -r .data.id "$TEMP_DIR/body"); url=$(jq -r .data.url "$TEMP_DIR/body"); i=$(jq -r .data.sizes.thumbnail.url "$TEMP_DIR/body")
    begin_step "the image (UTF-8 name) and its thumbnail are served: type, Range, 304"
    i=${i#"$BASE"}; send_request "${i/写真/%E5%86%99%E7%9C%9F}"; expect_status 200; expect_header_matches Content-Type '^image/png'
    url=${url#"$BASE"}; url=${url/写真/%E5%86%99%E7%9C%9F}
    send_request "$url" -r 0-99; expect_status 206; expect_body_equals <(head -c 100 "$TEMP_DIR/photo.png")
    send_request "$url"; expect_status 200; expect_body_equals "$TEMP_DIR/photo.png"
    send_request "$url" -H "If-Modified-Since: $(get_header Last-Modified)"; expect_status 304
    begin_step "publish a post as the block editor does (REST, cookie and nonce)"
    send_request /wp-admin/post-new.php; expect_status 200; extract_match rest 'createNonceMiddleware\( "\K[^"]+'
    send_request /wp-json/wp/v2/posts -H "X-WP-Nonce: $rest" -H 'Content-Type: application/json' \
        -d "{\"title\":\"Workload post\",\"content\":\"Zoë wrote $RUN_ID\",\"status\":\"publish\",\"featured_media\":$media}"
    expect_status 201; expect_json .link "$BASE/workload-post/"; id=$(jq -r .id "$TEMP_DIR/body")
    begin_step "a visitor reads it at its pretty permalink"
    COOKIE_JAR=$TEMP_DIR/visitor send_request /workload-post/; expect_status 200; expect_body_contains "Zoë wrote $RUN_ID"; expect_body_excludes 'id="wpadminbar"'
    begin_step "canonical redirects"
    COOKIE_JAR=$TEMP_DIR/visitor send_request /workload-post; expect_status 301; expect_redirect "$BASE/workload-post/"
    COOKIE_JAR=$TEMP_DIR/visitor send_request "/?p=$id"; expect_status 301; expect_redirect "$BASE/workload-post/"
    begin_step "REST at /index.php/wp-json/..."
    send_request "/index.php/wp-json/wp/v2/posts/$id"; expect_status 200; expect_json .id "$id"
    begin_step "a visitor comments"
    COOKIE_JAR=$TEMP_DIR/visitor send_request /wp-comments-post.php -d "comment_post_ID=$id" -d author=Ann -d email=ann@example.invalid -d "comment=Nice+$RUN_ID"
    expect_status 302; expect_header_matches Location '/workload-post/.*#comment-'
    begin_step "search, feed, robots.txt and the 404 page come from WordPress"
    send_request "/?s=$RUN_ID"; expect_status 200; expect_body_contains 'Workload post'
    send_request /feed/; expect_status 200; expect_header_matches Content-Type '^application/rss\+xml'
    send_request /robots.txt; expect_status 200; expect_body_contains 'User-agent'
    send_request /no/such/page/; expect_status 404; expect_body_contains error404
    begin_step "REST: list, Basic auth by application password, raw upload, PUT, DELETE"
    send_request /wp-json/wp/v2/users/me/application-passwords -H "X-WP-Nonce: $rest" -d name=check; expect_status 201
    password=$(jq -r .password "$TEMP_DIR/body")
    local COOKIE_JAR=$TEMP_DIR/api
    send_request '/wp-json/wp/v2/posts?per_page=1'; expect_status 200; expect_header_matches X-WP-Total '^2$'
    send_request /wp-json/wp/v2/users/me; expect_status 401
    send_request /wp-json/wp/v2/users/me -u "admin:$password"; expect_status 200; expect_json .slug admin
    make_png "$TEMP_DIR/small.png" 64 64
    send_request /wp-json/wp/v2/media -u "admin:$password" -H 'Content-Type: image/png' \
        -H 'Content-Disposition: attachment; filename=small.png' --data-binary "@$TEMP_DIR/small.png"
    expect_status 201; expect_json .media_details.width 64; media=$(jq -r .id "$TEMP_DIR/body")
    send_request "/wp-json/wp/v2/media/$media" -u "admin:$password" -X PUT -d alt_text=noise; expect_status 200; expect_json .alt_text noise
    send_request "/wp-json/wp/v2/media/$media?force=true" -u "admin:$password" -X DELETE; expect_status 200; expect_json .deleted true
    begin_step "static files and their types"
    for i in 'wp-includes/css/dashicons.min.css ^text/css' 'wp-includes/js/jquery/jquery.min.js ^(text|application)/javascript' \
        'wp-admin/images/wordpress-logo.svg ^image/svg\+xml' \
        'wp-content/themes/twentytwentythree/assets/fonts/dm-sans/DMSans-Regular.woff2 ^font/woff2'; do
        send_request "/${i% *}?ver=1"; expect_status 200; expect_header_matches Content-Type "${i#* }"; expect_body_equals "$www/${i% *}"
    done
    begin_step "Debian's symlink out of the document root (underscore.min.js)"
    send_request /wp-includes/js/underscore.min.js; expect_status 200; expect_body_equals "$www/wp-includes/js/underscore.min.js"
    begin_step "wp-config.php is never sent, and directories are not listed"
    for i in /wp-config.php /wp-config.php/ /wp-config.ph%70 //wp-config.php; do send_request "$i"; expect_body_excludes DB_PASSWORD; done
    send_request /wp-includes/css/; expect_body_excludes 'admin-bar-rtl.min.css'
    if is_strict; then
        check_dotfile /.htaccess
        begin_step "PHP among the uploads is neither run nor sent"
        echo '<?php echo "ran", "-it";' | tee "$www/wp-content/uploads/stray.php" >"$www/wp-content/uploads/stray.png"
        for i in stray.php stray.php/x stray.png/x.php; do send_request "/wp-content/uploads/$i"; expect_status '403|404'; expect_body_excludes ran-it; done
        begin_step "Settings > Permalinks offers choices without /index.php (SERVER_SOFTWARE)"
        cp "$TEMP_DIR/permalink-page" "$TEMP_DIR/body"; expect_body_excludes '/index.php/%postname%/'
    fi
}

main "$@"
