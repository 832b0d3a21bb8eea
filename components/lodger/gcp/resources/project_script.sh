[ ! -f /etc/default/lodger-upkeep ] || . /etc/default/lodger-upkeep
ask() {
    curl -fs --retry 3 --noproxy '*' -H Metadata-Flavor:Google "${LODGER_METADATA:-$metadata}/computeMetadata/v1/$1"
}
file=$(mktemp)
trap 'rm -f "$file"' EXIT
chmod 700 "$file"
ask project/attributes/startup-script | sed '/[^[:space:]]/,$!d' | sed '1s/^[[:space:]]*//' >"$file"
[ ! -s "$file" ] || bash -c "$file"
url=$(ask project/attributes/startup-script-url | sed -E '
s/^\s+|\s+$//g
/^gs:/{s/%/%25/g;s/ /%20/g;s/#/%23/g;s/\?/%3F/g}
s,^(gs:/|https?://(storage.cloud.google|(commondata)?storage.googleapis).com)/,https://storage.googleapis.com/,
s,^https?://([^/]+)\.storage\.googleapis\.com/,https://storage.googleapis.com/\1/,')
[ -n "$url" ] || exit 0
case $url in https://storage.googleapis.com/*) ask instance/service-accounts/default/token ;; esac |
    sed -En 's/.*"access_token": *"([^"]+).*/header "Authorization: Bearer \1"/p' |
    curl -fgLsS --retry 5 -K - -o "$file" --url "$url" && bash -c "$file"
