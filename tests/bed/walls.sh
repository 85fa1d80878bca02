# Reads tests/walls.txt, for scripts/check-walls and take-walls-away. Sourced from the repository's root.
# shellcheck shell=bash

# A line for each wall, with tabs between its fields.
mapfile -t walls < <(grep -v '^#' tests/walls.txt | sed 's/ | /\t/g')

# Prints the name of each test of the suite $1, as MODULE::FUNCTION.
tests_of() {
    find tests/tests -name '*.rs' \( -path "tests/tests/$1/*" -o -path "tests/tests/$1.rs" \) -exec awk '
        FNR == 1 { module = FILENAME; sub(/^tests\/tests\/[^\/]*\/?/, "", module); sub(/(\/mod)?\.rs$/, "", module); gsub(/\//, "::", module) }
        $1 == "#[test]" { is_test = 1 }
        is_test && $1 == "fn" { sub(/\(.*/, "", $2); print module "::" $2; is_test = 0 }' {} +
}

# Fails unless each wall's code is still in its file, and exactly one test has the name that it gives.
check_walls() {
    local wall name suite test file old count status=0
    for wall in "${walls[@]}"; do
        IFS=$'\t' read -r name suite test file old _ <<< "$wall"
        if ! grep --quiet --fixed-strings -- "$old" "$file"; then
            echo "tests/walls.txt: $name: $file no longer has: $old" >&2
            status=1
        fi
        count=$(tests_of "$suite" | grep --count --fixed-strings -- "$test" || true)
        if [ "$count" != 1 ]; then
            echo "tests/walls.txt: $name: the suite $suite has $count tests with $test in their name, not 1" >&2
            status=1
        fi
    done
    return $status
}
