# Functions that start a task's container. They follow prepare.sh and run_docker, and the sender adds the calls.

need_docker() {
  has docker && return
  install_package docker.io
  sudo -n usermod -aG docker "$(id -un)"
}

need_nvidia_toolkit() {
  has nvidia-container-runtime-hook && return
  if has apt-get && ! apt-cache show nvidia-container-toolkit >/dev/null 2>&1; then
    local site=https://nvidia.github.io/libnvidia-container key=/usr/share/keyrings/nvidia-container-toolkit.asc
    sudo -n curl -fsSL --retry 3 -o "$key" "$site/gpgkey"
    echo "deb [signed-by=$key] $site/stable/deb/\$(ARCH) /" |
      sudo -n tee /etc/apt/sources.list.d/nvidia-container-toolkit.list >/dev/null
  fi
  install_package nvidia-container-toolkit
  sudo -n nvidia-ctk runtime configure --runtime=docker
  sudo -n systemctl restart docker
}

# At a reload, systemd takes from a container the devices that it was not told of, which includes those of --gpus.
name_nvidia_devices() {
  local device
  # It makes /dev/nvidia-uvm, which otherwise appears at first use.
  nvidia-modprobe -u -c=0 2>/dev/null || true
  for device in /dev/nvidia* /dev/nvidia-caps/*; do
    [[ ! -c $device ]] || additions+=("--device=$device")
  done
}

ask() { curl --fail --silent --show-error --max-time 30 --retry 2 "$@"; }

json_field() { tr -d ' \n' | sed -n "s/.*\"$1\":\"\([^\"]*\)\".*/\1/p"; }

# Signs in with the password that `registry_password` prints. Docker stores it, so it gets a folder in memory.
pull_signed_in() (
  set -o pipefail
  docker_config=$(mktemp -d /dev/shm/lodger.XXXXXX)
  trap 'rm -rf "$docker_config"' EXIT
  registry_password | run_docker login --username "$2" --password-stdin "$3" 2>&1 | sed -n '/rror\|denied/p' &&
    run_docker pull "$1"
)

# A container goes on showing a mount that has been made anew, until it restarts.
refresh_mounts() {
  local name=$1
  shift
  run_docker exec "$name" stat --file-system -- "$@" >/dev/null 2>&1 && return
  [[ -z $other_jobs ]] ||
    fail "the container $name must restart to see its buckets again, and job $other_jobs may be running in it." \
      "Cancel that job, or change docker.container_name."
  echo "lodger: restarting the container $name, whose buckets were mounted anew"
  run_docker restart "$name" >/dev/null
}

# Keeps a container whose image and options are unchanged, so that what setup installed in it stays.
# $additions go to a new container, and are no reason to replace one.
need_container() {
  local name=$1 image=$2 wanted found
  shift 2
  wanted=$({ run_docker image inspect --format '{{.Id}}' "$image"; printf '%s\0' "$@"; } | sha256sum)
  wanted=${wanted%% *}
  if found=$(run_docker container inspect --format '{{index .Config.Labels "lodger"}}' "$name" 2>/dev/null); then
    [[ $found =~ ^[0-9a-f]{64}$ ]] || fail "the container $name is not Lodger's. Change docker.container_name."
    if [[ $found == "$wanted" ]]; then
      run_docker start "$name" >/dev/null
      return
    fi
    [[ -z $other_jobs ]] ||
      fail "the container $name has another image or other options, and job $other_jobs may be running in it." \
        "Cancel that job, or change docker.container_name."
    echo "lodger: replacing the container $name, whose image or options have changed"
    run_docker rm --force "$name" >/dev/null
  fi
  run_docker run --detach --name "$name" --label "lodger=$wanted" "${additions[@]}" "$@" "$image" infinity >/dev/null
}
