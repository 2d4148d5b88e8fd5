# The chart is this whole folder, so that it installs the rules and the boards that Compose uses.
apiVersion: v2
name: stream-bayes
description: Rates, experiments and classifiers over event streams, each event counted exactly once
version: 0.1.0
appVersion: 0.3.0.dev0
