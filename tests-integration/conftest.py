# They need built distributions or other programs: `nox -s package installs viewers` runs them.
collect_ignore = ["installs", "viewers"]
