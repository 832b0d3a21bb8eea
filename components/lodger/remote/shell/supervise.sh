# Runs $script on a node, or in its container, for as long as stdin stays open.
# The sender sets $script, $mark, $grace and the array $shell before this text. All of it arrives over stdin, and only
# builtins touch it, so none of it shows in a process list or lands on a disk.

# Adds to $doomed the job's process group and whatever descends from a doomed process.
find_doomed() {
  local file stat fields pid grown=1
  while ((grown)); do
    grown=0
    for file in /proc/[0-9]*/stat; do
      stat=
      read -rd '' stat <"$file"
      [[ $stat ]] || continue
      pid=${stat%% *}
      fields=(${stat##*) }) # state, parent, group
      if [[ ${fields[0]} == Z ]]; then
        unset "doomed[$pid]"
      elif [[ -z ${doomed[pid]} && (${fields[2]} == "$job" || -n ${doomed[fields[1]]}) ]]; then
        doomed[pid]=1 grown=1
      fi
    done
  done
  for pid in "${!doomed[@]}"; do [[ -e /proc/$pid ]] || unset "doomed[$pid]"; done
  ((${#doomed[@]}))
}

signal_doomed() {
  local pid refused=()
  for pid in "${!doomed[@]}"; do kill "-$1" "$pid" || [[ ! -e /proc/$pid ]] || refused+=("$pid"); done
  ((${#refused[@]} == 0)) || sudo -n kill "-$1" "${refused[@]}"
}

stop_job() {
  local doomed=() deadline=$((SECONDS + grace))
  find_doomed && signal_doomed TERM
  while find_doomed && ((SECONDS < deadline)); do sleep 0.1; done
  ((${#doomed[@]} == 0)) || echo "$mark killed"
  signal_doomed KILL
}

exec 9<&0 </dev/null
# The second cat keeps a daemon that inherited the output from dying of SIGPIPE once the script has ended.
exec > >(exec 9<&- 2>/dev/null; cat; exec cat >/dev/null) 2>/dev/null

# Distributed training opens a socket or a file for each peer and shard, and RDMA pins memory.
ulimit -Sn 1048576 || ulimit -Sn hard
ulimit -Sl hard
ulimit -Su hard

# The shell is interactive because a stock .bashrc, where conda and its like live, does nothing otherwise.
# The script comes on descriptor 21 because a login shell may close the lower ones.
set -m
"${shell[@]}" -i -c 'IFS= read -rd "" -u 21 lodger_script; exec 21<&-; eval "$lodger_script"' \
  21< <(printf %s "$script") 9<&- &
job=$!
set +m

{ read -r -u 9; trap '' TERM; stop_job; } &
watcher=$!
wait "$job"
status=$?
kill "$watcher"
wait "$watcher"
echo "$mark left $status"
# Leaving first could cut off the last of the output.
read -r -u 9
