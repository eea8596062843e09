# Part of static-php.sh: finds and unpacks Debian's source packages. It uses an apt state of its own
# under $cache, so the machine's sources and package lists do not change.
# shellcheck shell=bash disable=SC2016

private_apt=(-o "Dir::State::Lists=$cache/apt/lists" -o "Dir::Cache=$cache/apt" -o "APT::Sandbox::User=$(id -un)")
source_apt=("${private_apt[@]}" -o "Dir::Etc::SourceList=$cache/apt/sources.list" -o Dir::Etc::SourceParts=-)
source_index=$cache/apt/source-index

# Prints "URI SUITE COMPONENT LABEL" for the distribution's own entries among the machine's apt sources.
list_repositories() {
    apt-get "$@" indextargets --format '$(REPO_URI) $(RELEASE) $(COMPONENT) $(LABEL)' \
        'Identifier: Packages' "Origin: $(dpkg-vendor --query Vendor)" | sort -u
}

# Writes $source_index, with a line "SUITE PACKAGE VERSION" for each source package. SUITE is "host"
# for the machine's own suites. On Debian, the same mirror also provides the newer suites.
write_source_index() {
    local repositories suite file
    mkdir -p "$cache/apt/lists/partial"
    repositories=$(list_repositories)
    if [ -z "$repositories" ]; then # The machine has no package lists, as in a container image.
        apt-get "${private_apt[@]}" -qq update || true
        repositories=$(list_repositories "${private_apt[@]}")
    fi
    [ -n "$repositories" ] || die "apt has no source from $(dpkg-vendor --query Vendor): try apt-get update"
    awk '{ print "deb-src", $1, $2, $3 }
        NF == 4 && $4 == "Debian" && !done++ {
            split("stable testing unstable experimental", suites)
            for (i in suites) print "deb-src", $1, suites[i], "main"
        }' <<<"$repositories" | sort -u >"$cache/apt/sources.list"
    apt-get "${source_apt[@]}" -qq update || true # Offline, the previous lists are used.
    apt-get "${source_apt[@]}" indextargets --format '$(RELEASE) $(FILENAME)' 'Identifier: Sources' |
        while read -r suite file; do
            [[ $repositories != *" $suite "* ]] || suite=host
            /usr/lib/apt/apt-helper cat-file "$file" |
                awk -v suite="$suite" '/^Package:/ { package = $2 } /^Version:/ { print suite, package, $2 }'
        done >"$source_index.new"
    mv "$source_index.new" "$source_index"
}

# Newer sources are looked for only after the machine's own apt-get update.
update_source_index() {
    local machine_lists
    eval "$(apt-config shell machine_lists Dir::State::Lists/d)"
    [ "$source_index" -nt "$machine_lists" ] || write_source_index
}

# find_source SUITE_REGEX PACKAGE_REGEX: prints the match with the highest upstream version as
# PACKAGE=VERSION. Among equals it prefers the more stable suite, whose files stay longer on a mirror.
find_source() {
    grep -E "^($1) ($2) " "$source_index" |
        awk '{ upstream = $3; sub(/-[^-]*$/, "", upstream); print upstream, index(" unstable testing stable host", " " $1), $3, $2 }' |
        sort -k1,1V -k2,2n -k3,3V | awk 'END { if (NR) print $4 "=" $3; else exit 1 }'
}

# find_newest_source PACKAGE_REGEX: experimental gets no security updates, so it is the last resort.
find_newest_source() {
    find_source 'host|stable|testing|unstable' "$1" || find_source experimental "$1"
}

# unpack_source PACKAGE=VERSION DIRECTORY [FILTER]: FILTER is a sed script that selects among Debian's patches.
unpack_source() {
    apt-get "${source_apt[@]}" -qq source --only-source --download-only "$1"
    dpkg-source -q --no-check --skip-patches -x "${1%=*}"_*.dsc "$2" # apt has verified the files.
    rm "${1%=*}"_*
    [ ! -f "$2/debian/patches/series" ] || sed -i "${3:-}" "$2/debian/patches/series"
    dpkg-source -q --before-build "$2"
}
