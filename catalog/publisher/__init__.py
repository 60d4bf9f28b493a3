"""From a release folder to a GitHub release that is whole or invisible."""
