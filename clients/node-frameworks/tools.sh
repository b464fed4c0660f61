# shellcheck shell=bash
#
# What test and lint here share.

# shellcheck source=clients/node/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../node/tools.sh"
FRAMEWORKS=$REPO/clients/node-frameworks

# Write each block of docs/recipes-node.md into recipes/, under the name in its first line.
extract_recipes() {
	find "$FRAMEWORKS/recipes" -type f ! -name login.mjs -delete
	awk -v folder="$FRAMEWORKS/recipes" '
		/^```/ { starting = /^```./ && !/^```sh$/; file = ""; next }
		starting && !/^(\/\/|--) [a-z]+\.[a-z]+$/ { exit 1 }
		starting { file = folder "/" $2; starting = 0 }
		file { print >file }
	' "$REPO/docs/recipes-node.md" || die "a block of docs/recipes-node.md does not begin with its file name"
}
