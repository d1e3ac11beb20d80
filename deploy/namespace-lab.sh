#!/usr/bin/env bash
# A lab of network namespaces on one Linux machine, for trying `gridloop deploy`. It needs root, iproute2 and OpenSSH.
#
#   namespace-lab.sh up FOLDER [HOSTS]     make HOSTS hosts (3), each with its own sshd, and FOLDER/lab.yaml
#   namespace-lab.sh exec FOLDER COMMAND   run a command on the desk, the namespace from which you deploy
#   namespace-lab.sh down FOLDER           end all that runs in the lab, and remove its namespaces; FOLDER stays
#
# The lab has no way to this machine's network, and uses only the keys and the SSH files in FOLDER. Its services run as
# `nobody`, who must be able to enter FOLDER and to run $PYTHON (default: /usr/bin/python3).
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

fail() {
  echo "namespace-lab.sh: $1" >&2
  exit 2
}

[[ $# -ge 2 ]] || fail "write: up FOLDER [HOSTS], exec FOLDER COMMAND..., or down FOLDER"
[[ $EUID -eq 0 ]] || fail "network namespaces need root; use sudo"
action=$1
folder=$(realpath --canonicalize-missing -- "$2")
shift 2
[[ $folder =~ ^[A-Za-z0-9_./-]+$ ]] || fail "choose a folder with only letters, digits, dots, dashes and underscores"
lab=gridloop-$(printf %s "$folder" | sha256sum | cut -c 1-8)
desk=$lab-desk

namespaces() {
  ip netns list | awk -v lab="$lab-" 'index($1, lab) == 1 { print $1 }'
}

down() {
  local name
  for name in $(namespaces); do
    # Twice, for what a supervisor started in between.
    for _ in 1 2; do
      ip netns pids "$name" | xargs --no-run-if-empty kill -KILL 2>/dev/null || true
    done
    ip netns delete "$name"
  done
}

new_key() {
  [[ -f $1 ]] || ssh-keygen -q -t ed25519 -N '' -C "$lab" -f "$1"
}

add_host() {
  local name=host-$1 address=10.78.0.$(($1 + 1)) roles=agent
  local space=$lab-$name own=$folder/ssh/$name
  ip netns add "$space"
  ip -n "$desk" link add "to-$1" type veth peer lan netns "$space"
  ip -n "$desk" link set "to-$1" master lan up
  ip -n "$space" address add "$address/24" dev lan
  ip -n "$space" link set lan up
  ip -n "$space" link set lo up

  new_key "$own.key"
  echo "$address $(cut -d ' ' -f 1,2 "$own.key.pub")" >>"$folder/ssh/known_hosts"
  printf 'Host %s\n  HostName %s\n' "$name" "$address" >>"$folder/ssh/config"
  cat >"$own.conf" <<END
ListenAddress $address
HostKey $own.key
AuthorizedKeysFile $folder/ssh/login.pub
AuthenticationMethods publickey
PermitRootLogin prohibit-password
PermitUserRC no
SetEnv HOME=$folder/ssh
StrictModes no
PidFile none
END
  # With a /run of its own, a host has no systemd, and sshd leaves nothing on this machine.
  # shellcheck disable=SC2016
  ip netns exec "$space" sh -c 'mount -t tmpfs -o mode=755 run /run && mkdir -m 755 /run/sshd && exec "$@"' - \
    "$(command -v sshd)" -f "$own.conf" -E "$own.log"

  [[ $1 -gt 1 ]] || roles="agent, broker, scheduler, worker"
  echo "  - {name: $name, ssh: $name, dir: $folder/hosts/$name, user: nobody, python: $python, roles: [$roles]}" \
    >>"$folder/lab.yaml"
}

up() {
  local count=${1:-3} python=${PYTHON:-/usr/bin/python3} program number
  [[ $count =~ ^[1-9][0-9]{0,2}$ && $count -le 250 ]] || fail "a lab has from 1 to 250 hosts"
  for program in ip sshd ssh-keygen; do
    command -v "$program" >/dev/null || fail "there is no $program; install iproute2 and openssh-server"
  done
  [[ -z $(namespaces) ]] || fail "this lab is up already"
  [[ -f $folder/ssh/login.pub || -z $(ls -A "$folder" 2>/dev/null) ]] || fail "$folder is not empty; name a new one"
  (umask 022 && mkdir -p "$folder/hosts")
  (umask 077 && mkdir -p "$folder/ssh")
  new_key "$folder/ssh/login"
  : >"$folder/ssh/known_hosts"
  cat >"$folder/ssh/config" <<END
User root
IdentityFile $folder/ssh/login
IdentitiesOnly yes
IdentityAgent none
Ciphers ^aes128-gcm@openssh.com
UserKnownHostsFile $folder/ssh/known_hosts
GlobalKnownHostsFile /dev/null
END
  printf 'version: 1\nssh_config: ssh/config\nhosts:\n' >"$folder/lab.yaml"

  trap down EXIT
  ip netns add "$desk"
  ip -n "$desk" link add lan type bridge
  ip -n "$desk" address add 10.78.0.1/24 dev lan
  ip -n "$desk" link set lan up
  ip -n "$desk" link set lo up
  for number in $(seq "$count"); do
    add_host "$number"
  done
  trap - EXIT
  echo "Next: $0 exec $folder gridloop deploy up $folder/lab.yaml"
}

case $action in
  up) up "$@" ;;
  exec)
    [[ -n $(namespaces) ]] || fail "this lab is not up; run: $0 up $folder"
    exec ip netns exec "$desk" "$@"
    ;;
  down) down ;;
  *) fail "there is no action $action; use up, exec or down" ;;
esac
