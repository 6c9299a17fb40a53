#!/bin/sh
# Gets Debian's or Ubuntu's packages for the tests: debian_packages.sh FOLDER 'PACKAGE...' PROGRAM...
# Root installs them. Anyone else gets them, with what they need and the machine lacks, unpacked in
# FOLDER, and a script in FOLDER/bin for each PROGRAM (a pattern for its path in a package).
set -eu
folder=$1 files=$1/files packages=$2
shift 2

apt() { apt-get -qq --yes --no-install-recommends "$@"; }
# One unreachable source among many is no reason to stop; a missing package is told below.
update() { "$@" update || true; }

if [ "$(id -u)" = 0 ]; then
	export DEBIAN_FRONTEND=noninteractive
	update apt
	apt install $packages
	exit
fi

echo "Unpacking $packages into $folder."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial" "$scratch/archives/partial" "$folder/bin" "$folder/node"
own_apt() {
	apt -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch" -o Debug::NoLocking=1 "$@"
}
update own_apt
own_apt install --download-only $packages
for archive in "$scratch"/archives/*.deb; do
	dpkg-deb --extract "$archive" "$files"
done

# Playwright's own Node.js needs this library, and the Makefile leads it here.
find "$files" -name libatomic.so.1 -exec ln -sf {} "$folder/node" ';'
# Chromium draws no text without a font, and would look for one under /usr only.
echo "<fontconfig><dir>$files/usr/share/fonts</dir><dir>/usr/share/fonts</dir>
<cachedir>$folder/font-cache</cachedir></fontconfig>" >"$folder/fonts.conf"
libraries=$(printf '%s:' "$files"/lib/*-linux-gnu "$files"/usr/lib/*-linux-gnu \
	"$files"/usr/lib/*-linux-gnu/pulseaudio)
for pattern in "$@"; do
	for program in "$files"/$pattern; do
		script="$folder/bin/${program##*/}"
		printf '#!/bin/sh\nexport LD_LIBRARY_PATH="%s" FONTCONFIG_FILE="%s"\nexec "%s" "$@"\n' \
			"${libraries%:}" "$folder/fonts.conf" "$program" >"$script"
		chmod +x "$script"
	done
done
