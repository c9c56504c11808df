#!/bin/sh
# secrets.sh FOLDER         keeps each secret that is supplied, and makes up any that is missing
# secrets.sh FOLDER show    prints them
set -eu
cd "$1"

if [ "${2:-}" = show ]; then
  for name in api_key admin_key redis_password grafana_password; do
    printf '%s: %s\n' "$name" "$(cat "$name")"
  done
  exit
fi

# The containers run as different users, so the volume is what guards these files.
write() {
  printf '%s' "$2" >"$1.new"
  chmod 644 "$1.new"
  mv "$1.new" "$1"
}

keep() {
  supplied=$(printf '%s' "$2" | sed 's/^[[:space:]]*//; s/[[:space:]]*$//')
  if [ -n "$supplied" ]; then
    write "$1" "$supplied"
  elif [ ! -s "$1" ]; then
    write "$1" "$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
  fi
}

# Compose mounts a volume on each subfolder, and gives most containers only that volume.
share() {
  mkdir -p "$1"
  write "$1/$2" "$(cat "$2")"
}

keep api_key "${SEGB_API_KEY:-}"
keep admin_key "${SEGB_ADMIN_KEY:-}"
keep redis_password "${SEGB_REDIS_PASSWORD:-}"
keep grafana_password "${GRAFANA_PASSWORD:-}"
share engine api_key
share redis redis_password
share grafana grafana_password
# As a hash, a password needs no quoting.
write redis/redis_users.conf "user default on #$(sha256sum <redis_password | cut -c1-64) ~* &* +@all"
