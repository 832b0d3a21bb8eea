# Functions that provide the tools that a node lacks. They follow prepare.sh. The sender sets $micromamba_url,
# $conda_forge (empty without a mirror), $profile, and the arrays $sha256, $locks and $pins, and adds the calls.

tools=$HOME/.lodger/tools

works() { "$@" >/dev/null 2>&1; }

cannot_install() {
  fail "cannot install $1. If the node has no way to the internet, set mirrors. $without"
}

need_micromamba() {
  local file=$tools/micromamba
  case $(uname -m) in
    x86_64) platform=linux-64 ;;
    aarch64) platform=linux-aarch64 ;;
    *) fail "there are no tools for $(uname -m)." ;;
  esac
  [[ ! -x $file ]] || return 0
  has curl || install_package curl
  curl --fail --silent --show-error --location --retry 3 --connect-timeout 20 --output "$file.new" \
    "$micromamba_url/micromamba-$platform" || cannot_install micromamba
  [[ $(sha256sum <"$file.new") == "${sha256[$platform]}"* ]] ||
    fail "$micromamba_url/micromamba-$platform does not have the checksum that Lodger expects."
  chmod +x "$file.new"
  mv "$file.new" "$file"
}

# Installs one tool's packages into a prefix, once, also when two jobs ask at the same time.
install_once() (
  name=$1 prefix=$tools/$2 verb=$3
  mkdir -p "$tools"
  exec 8>"$tools/lock"
  flock 8
  [[ ! -e $tools/has-$name ]] || exit 0
  echo "lodger: installing $name"
  need_micromamba
  export MAMBA_ROOT_PREFIX=$tools/cache MAMBA_REGISTER_ENVS=false
  [[ $verb != create ]] || rm -rf "$prefix"
  if [[ $platform == linux-64 ]]; then
    channel=${conda_forge:-$("$tools/micromamba" config list --all | sed -n 's/^channel_alias: //p')/conda-forge}
    echo @EXPLICIT >"$tools/list.txt"
    while read -r package; do echo "$channel/$package"; done <<<"${locks[$name]}" >>"$tools/list.txt"
    packages=(--file "$tools/list.txt")
  else
    read -ra packages <<<"${pins[$name]}"
    packages+=(--override-channels --channel "${conda_forge:-conda-forge}")
  fi
  # Its --quiet would hide the errors too.
  if ! said=$("$tools/micromamba" "$verb" --yes --prefix "$prefix" "${packages[@]}" 2>&1); then
    tail -n 15 <<<"$said"
    cannot_install "$name"
  fi
  touch "$tools/has-$name"
)

# Puts the tools on the PATH of every Bash. The line comes first, so that the image's and the user's own lines win.
activate() {
  local line='[ ! -f ~/.lodger/tools/profile.sh ] || . ~/.lodger/tools/profile.sh'
  mkdir -p "$tools/bin"
  printf %s "$profile" >"$tools/profile.sh"
  [[ -s ~/.bashrc ]] || echo "$line" >~/.bashrc
  grep -qxF "$line" ~/.bashrc || sed -i --follow-symlinks "1i $line" ~/.bashrc
  # shellcheck source=/dev/null
  . "$tools/profile.sh"
}

# Ubuntu's own pip, where there is one, refuses to install anything.
pip_works() { [[ -e $tools/python/ready ]] || works pip install --no-index --disable-pip-version-check pip; }

# pip and uv install into a virtual environment, where they cannot break conda's own packages.
install_python() {
  install_once python base create
  "$tools/base/bin/python" -m venv --system-site-packages "$tools/python"
  touch "$tools/python/ready"
  activate
}

need_pip() {
  pip_works || install_python
  # It is on a login's PATH only if it exists by then, and pip may put programs there.
  mkdir -p ~/.local/bin
}

need_python() {
  works python --version && return
  if pip_works && works python3 --version; then
    activate
    ln -sf "$(command -v python3)" "$tools/bin/python"
  else
    install_python
  fi
}

need_uv() {
  works uv --version && return
  install_once uv uv create
  activate
  ln -sf "$tools/uv/bin/uv" "$tools/uv/bin/uvx" "$tools/bin/"
}

need_conda() {
  [[ $(type -t conda) != function ]] || return 0
  local base
  # A conda that is only on the PATH cannot activate an environment.
  if ! base=$(conda info --base 2>/dev/null); then
    base=$tools/base
    need_python
    install_once python base create
    install_once conda base install
    printf '%s\n' "channels: [conda-forge]" "auto_activate: false" "notify_outdated_conda: false" \
      ${conda_forge:+"custom_multichannels: {conda-forge: ['$conda_forge']}"} >"$base/.condarc"
  fi
  activate
  ln -sf "$base/etc/profile.d/conda.sh" "$tools/conda.sh"
}

need_rclone() { install_once rclone rclone create; }
