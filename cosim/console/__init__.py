"""The web server of `gridloop view`, and the console from which a run is watched and operated."""
