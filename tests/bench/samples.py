"""Figures that are sampled in turns, so that a change in the machine's speed hits all alike."""

import collections
import json
import os
import sys

ROUNDS = int(os.environ.get("ROUNDS", 7))


class Samples(collections.defaultdict):
    def __init__(self):
        super().__init__(list)

    def interleave(self, measures, rounds=ROUNDS):
        """Each measure gives a number, or the load generator's line. The first turn warms up."""
        names = list(measures)
        for turn in range(-1, rounds):
            for name in names if turn % 2 else reversed(names):
                result = measures[name]()
                if turn >= 0:
                    self.add(name, result)

    def add(self, name, result):
        if not isinstance(result, dict):
            self[name].append(result)
            return
        self[name].append(result["per_second"])
        for latency in ("p50_us", "p99_us"):
            self[f"{name}.{latency}"].append(result[latency])

    def print(self):
        json.dump(self, sys.stdout)
