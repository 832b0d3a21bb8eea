# Puts the tools that Lodger installed on the PATH. Written by `lodger run`, and read by ~/.bashrc.
lodger_tools=$HOME/.lodger/tools
case :$PATH: in
  *":$lodger_tools/bin:"*) ;;
  *) PATH=$PATH:$lodger_tools/bin ;;
esac
case :$PATH: in
  *":$lodger_tools/python/bin:"*) ;;
  *) [ ! -e "$lodger_tools/python/ready" ] || PATH=$lodger_tools/python/bin:$lodger_tools/base/bin:$PATH ;;
esac
# shellcheck source=/dev/null
[ ! -e "$lodger_tools/conda.sh" ] || . "$lodger_tools/conda.sh"
