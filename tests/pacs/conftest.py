from importlib.util import find_spec

# Python 3.14 installs no highdicom by itself.
collect_ignore_glob = [] if find_spec("highdicom") else ["test_*.py"]
