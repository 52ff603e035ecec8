# shellcheck shell=sh
# Sourced by build-deb and build-rpm. Takes `--binary FILE` off their arguments, or builds the
# program, and puts it in $stage/release with its man pages, completions and manual.

source=$(cd "$(dirname "$0")/.." && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

if [ "${1-}" = --binary ]; then
    binary=$2
    shift 2
else
    cargo build --profile dist --locked --manifest-path "$source/Cargo.toml" --target-dir "$source/target"
    binary=$source/target/dist/bloomgate
fi

install -D "$binary" "$stage/release/bloomgate"
"$stage/release/bloomgate" generate "$stage/release"
gzip -9n "$stage"/release/man/*
# The manual keeps the layout of the checkout, so that its links work.
mkdir "$stage/release/doc"
(
    cd "$source" || exit
    cp -r ./*.md LICENSE docs monitoring "$stage/release/doc"
    find src tests/it -name '*.md' -exec cp --parents -t "$stage/release/doc" {} +
)
chmod -R u=rwX,go=rX "$stage/release/doc"
version=$("$stage/release/bloomgate" --version | cut -d ' ' -f 2)
maintainer=$(sed -n 's/^maintainer = "\(.*\)"/\1/p' "$source/Cargo.toml")
date=@${SOURCE_DATE_EPOCH:-$(date +%s)}
export version maintainer date
