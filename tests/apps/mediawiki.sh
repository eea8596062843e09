#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR
# MediaWiki from Debian's package, on SQLite, with short URLs. See lib.sh for usage.
# Its check runs the web installer, so it runs once after each setup.
APP=mediawiki
source "$(dirname "$0")/lib.sh"
CHECK_TIMEOUT=120

setup() {
    local wiki=$DIR/www/w
    # Without nginx, php8.2-fpm and php, apt would choose Apache to satisfy MediaWiki.
    install_packages nginx php8.2-fpm php php8.2-{sqlite3,gd,intl,mbstring,xml} mediawiki
    reset_directory
    mkdir "$DIR/www"
    cp -a /usr/share/mediawiki "$wiki"
    rm "$wiki"/{LocalSettings.php,config,extensions,images} # symlinks to the system's own wiki
    mkdir "$wiki/extensions"
    install -d -m 777 "$wiki/images" "$DIR/data"
    copy_app
    echo "$DIR/www"
}

# submit_installer_page PAGE NEXT_PAGE [curl options]
submit_installer_page() {
    send_request "/w/mw-config/index.php?page=$1" -d submit-continue=1 "${@:3}"
    expect_status 302; expect_header_matches Location "page=$2"
}

call_api() { send_request '/w/api.php?format=json' "$@"; expect_status 200; expect_json '.error' null; }
get_token() { call_api -d action=query -d meta=tokens -d "type=$1"; token=$(jq -r ".query.tokens.$1token" "$TEMP_DIR/body"); }

check() {
    local token url path title wiki=$DIR/www/w
    begin_step "install"
    rm -f "$wiki/LocalSettings.php" # from an earlier check
    find "$DIR/data" "$wiki/images" -mindepth 1 -delete
    send_request /w/mw-config/; expect_status 200
    send_request /w/mw-config/index.php?page=Language; expect_status 200
    submit_installer_page Language ExistingWiki -d uselang=en -d ContLang=en -d "LanguageRequestTime=$(date +%s)"
    send_request /w/mw-config/index.php?page=ExistingWiki; expect_status 302
    send_request /w/mw-config/index.php?page=Welcome; expect_body_contains 'You can install MediaWiki'
    submit_installer_page Welcome DBConnect
    submit_installer_page DBConnect Upgrade -d DBType=sqlite -d "sqlite_wgSQLiteDataDir=$DIR/data" -d sqlite_wgDBname=wiki
    send_request /w/mw-config/index.php?page=Upgrade; expect_status 302
    send_request /w/mw-config/index.php?page=DBSettings; expect_status 302
    submit_installer_page Name Options -d config_wgSitename=Workload -d config__NamespaceType=site-name -d config__AdminName=Admin \
        -d config__AdminPassword=fixture-password -d config__AdminPasswordConfirm=fixture-password -d config__SkipOptional=skip
    send_request /w/mw-config/index.php?page=Options; expect_status 302
    send_request /w/mw-config/index.php?page=Install -d submit-continue=1; expect_body_contains 'Database was successfully set up'
    send_request /w/mw-config/index.php?localsettings=1; expect_body_contains 'wgScriptPath = "/w";'
    cat "$TEMP_DIR/body" "$DIR/settings.txt" >"$wiki/LocalSettings.php"

    begin_step "/ leads to the main page's short URL"
    send_request /; expect_status 302; expect_redirect "$BASE/wiki/"
    send_request /wiki/; expect_status 301; expect_redirect "$BASE/wiki/Main_Page"
    send_request /wiki/Main_Page; expect_status 200; expect_body_contains 'MediaWiki has been installed'
    send_request '/w/load.php?modules=startup&only=scripts'; expect_status 200; expect_header_matches Content-Type javascript
    send_request /w/resources/assets/poweredby_mediawiki_88x31.png; expect_status 200; expect_header_matches Cache-Control '^max-age=604800$'
    begin_step "log in"
    send_request /wiki/Special:UserLogin; expect_status 200; extract_match token 'name="wpLoginToken"[^>]* value="\K[^"]+'
    send_request /wiki/Special:UserLogin -d wpName=Admin -d wpPassword=fixture-password -d authAction=login --data-urlencode "wpLoginToken=$token"
    expect_status 302
    call_api -d action=query -d meta=userinfo; expect_json .query.userinfo.name Admin
    begin_step "titles that resemble dotfiles, scripts or queries are pages"
    get_token csrf
    for title in .NET Index.php Composer.json Q%26A Why%3F AC/DC; do
        call_api -d action=edit -d "title=$title" -d "text=About+$RUN_ID+$title" --data-urlencode "token=$token"
        send_request "/wiki/$title?action=raw"; expect_status 200; expect_body_contains "About $RUN_ID"
    done
    send_request /w/rest.php/v1/page/.NET; expect_json .title .NET
    begin_step "upload an image"
    make_png "$TEMP_DIR/photo.png" 200 150
    call_api -F action=upload -F filename=Photo.png -F "file=@$TEMP_DIR/photo.png" --form-string "token=$token"
    expect_json .upload.result Success; url=$(jq -r .upload.imageinfo.url "$TEMP_DIR/body")
    send_request "${url#"$BASE"}"; expect_status 200; expect_body_equals "$TEMP_DIR/photo.png"
    expect_header_matches X-Content-Type-Options nosniff
    begin_step "a deleted upload is not served"
    call_api -d action=delete -d title=File:Photo.png --data-urlencode "token=$token"
    path=$(find "$wiki/images/deleted" -name '*.png' -printf '%P')
    [[ -n $path ]] || fail "images/deleted has no image"
    send_request "/w/images/deleted/$path"; expect_status 404
    begin_step "private files and directories are denied"
    for path in vendor/composer/installed.json composer.json maintenance/update.php maintenance/tables.json includes/Setup.php \
        languages/i18n/en.json LocalSettings.php images/deleted/.htaccess; do
        [[ -e $wiki/$path ]] || fail "$path does not exist"
        send_request "/w/$path"; expect_status 404
    done
}

main "$@"
