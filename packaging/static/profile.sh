# Part of static-php.sh: records and applies the profile for GCC's profile-guided optimisation.
# A profile is a tar archive of .gcda files.
# shellcheck shell=bash

delete_counters() {
    find "$php_tree" -name '*.gcda' -delete
}

# record_profile PROFILE
record_profile() {
    echo "Compiling an instrumented $php_name"
    make_php instrumented -fprofile-generate training-cgi
    echo "Running the training workload"
    delete_counters
    "$here/static/training/run.sh" "$php_tree/training-cgi"
    (cd "$php_tree" && find . -name '*.gcda' | sort | tar -cf "$1.new" -T - --mtime=@0 --owner=0 --group=0 --numeric-owner)
    mv "$1.new" "$1"
}

# compile_with_profile PROFILE VARIANT: GCC refuses a profile that was recorded for another source.
compile_with_profile() {
    delete_counters
    tar -xf "$1" -C "$php_tree" --no-same-owner --wildcards '*.gcda' || die "PGO: $1 is not a profile"
    make_php "$2" '-fprofile-use -fprofile-correction -fprofile-partial-training -Wno-missing-profile' libphp.a
}
