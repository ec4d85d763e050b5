# They need built distributions: `nox -s package` and `nox -s installs` run them.
collect_ignore = ["installs"]
