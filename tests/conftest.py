import os

from hypothesis import settings
from support.common import ROOT

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")

# Where make puts the programs that it installs.
os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools" / "bin")])
