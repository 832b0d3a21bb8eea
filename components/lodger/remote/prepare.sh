# Functions that ready a node for a task. The sender adds the calls.
set -e

fail() {
  echo "lodger: $*"
  exit 1
}

has() { command -v "$1" >/dev/null; }

install_package() {
  has apt-get || fail "this node lacks $1, and has no apt-get. Use an image that has it."
  echo "lodger: installing $1"
  # A new node's own upgrades may hold the locks, and only `install` can be told to wait for them.
  local tries=0
  until sudo -n apt-get update -qq; do
    ((++tries < 12)) || fail "cannot install $1. Does the node have sudo, and a way out to its package mirror?"
    sleep 5
  done
  sudo -n env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y -o DPkg::Lock::Timeout=600 "$1"
}

need_rsync() { has rsync || install_package rsync; }

# What is missing is made for the user, also outside the home folder. What is there keeps its owner.
make_folder() { mkdir -p "$1" 2>/dev/null || sudo -n install -d -o "$(id -u)" -g "$(id -g)" "$1"; }

folder_for_copy() {
  make_folder "$1"
  [[ -w $1 ]] || fail "$(id -un) may not write to $1. Copy to a new folder inside it."
}

file_for_copy() {
  local folder
  folder=$(dirname "$1")
  make_folder "$folder"
  [[ ! -d $1 ]] || fail "$1 is a folder. To copy a file into it, end the path with a slash."
  if [[ -e $1 ]]; then
    [[ -w $1 ]] || chmod u+w "$1" 2>/dev/null || fail "$(id -un) may not write to $1. Copy to another path."
  elif [[ ! -w $folder ]]; then
    sudo -n install -m 600 -o "$(id -u)" -g "$(id -g)" /dev/null "$1"
  fi
}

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

# Keeps a container whose image and options are unchanged, so that what setup installed in it stays.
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
    echo "lodger: replacing the container $name, whose image or options have changed"
    run_docker rm --force "$name" >/dev/null
  fi
  run_docker run --detach --name "$name" --label "lodger=$wanted" "$@" "$image" infinity >/dev/null
}
