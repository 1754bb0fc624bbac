"""Kills, stops and partitions nodes at random, a few at a time."""

import collections
import random
import time

from support.cluster import wait_until

MOST_AT_ONCE = 3

# Each fault takes the network and a victim, and returns what undoes it, if healing does not.


def kill(network, node):
    node.kill()
    return node.start


def stop(network, node):
    node.pause()
    return node.resume


def isolate(network, node):
    network.spoil([node.host], network.others(node.host))


def deafen(network, node):
    """Its requests are carried out, and it hears no answer."""
    network.spoil(network.others(node.host), [node.host], both_ways=False)


def mute(network, node):
    network.spoil([node.host], network.others(node.host), both_ways=False)


def split(network, node):
    """It reaches some hosts and not others, which still reach each other."""
    others = network.others(node.host)
    network.spoil([node.host], random.sample(others, random.randint(1, max(len(others) - 1, 1))))


def lose(network, node):
    network.spoil([node.host], network.others(node.host), "lose")


def reset(network, node):
    network.spoil([node.host], network.others(node.host), "reset")


# A repeated fault is drawn more often.
EVERY_FAULT = (kill, kill, kill, stop, stop, stop, isolate, deafen, mute, split, lose, reset)


class Nemesis:
    """`roles` maps a name, such as "server", to its nodes.

    Faults last from a moment up to `longest_s`. Once they are undone, the next wait until
    progress() has risen: a fault on a system that is still down would prove nothing.
    """

    def __init__(self, network, roles, progress, longest_s, faults=EVERY_FAULT):
        self.network = network
        self.nodes = [(role, node) for role, nodes in roles.items() for node in nodes]
        self.progress = progress
        self.longest_s = longest_s
        self.faults = faults
        self.deck = []
        self.done = collections.Counter()  # By role and fault.
        self.diary = []  # On the clock that the clients' journals use.
        self.spoiled_packets = 0
        self.recoveries_s = []

    def note(self, text):
        self.diary.append(f"{time.monotonic_ns()} {text}\n")

    def draw(self):
        """Deals from a deck, so that even a short run has each fault on each role."""
        if not self.deck:
            roles = {role for role, _ in self.nodes}
            self.deck = [(role, fault) for role in roles for fault in self.faults]
            random.shuffle(self.deck)
        return self.deck.pop()

    def tend(self):
        for _, node in self.nodes:
            node.tend()

    def await_progress(self):
        before, start = self.progress(), time.monotonic()
        wait_until(lambda: self.tend() or self.progress() > before, "work to go on without faults")
        return time.monotonic() - start

    def strike(self, most=MOST_AT_ONCE):
        """One round of overlapping faults, each on another node."""
        struck, remedies = [], []
        for _ in range(random.randint(1, min(most, MOST_AT_ONCE))):
            role, fault = self.draw()
            spared = [node for its, node in self.nodes if its == role and node not in struck]
            if not spared:
                self.deck.append((role, fault))
                break
            struck.append(random.choice(spared))
            struck[-1].tend()
            self.note(f"{fault.__name__} {struck[-1].host.name}")
            remedies.append(fault(self.network, struck[-1]))
            self.done[role, fault.__name__] += 1
            time.sleep(random.uniform(0, self.longest_s / 10))

        time.sleep(random.uniform(0, self.longest_s))
        for remedy in filter(None, remedies):
            remedy()
        if None in remedies:
            self.spoiled_packets += self.network.heal()
        self.note("heal")
        self.recoveries_s.append(self.await_progress())
        time.sleep(random.uniform(0, self.longest_s / 3))

    def run(self, count):
        self.await_progress()
        while (left := count - sum(self.done.values())) > 0:
            self.strike(left)

    def table(self):
        roles = sorted({role for role, _ in self.done})
        rows = [("fault", *roles)]
        for name in dict.fromkeys(fault.__name__ for fault in self.faults):
            rows.append((name, *(self.done[role, name] for role in roles)))
        return "\n".join(f"{row[0]:10}" + "".join(f"{c:>9}" for c in row[1:]) for row in rows)
