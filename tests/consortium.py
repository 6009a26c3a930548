"""Engines whose sites stand behind their gates as in a deployment, and can drop out."""

import secrets
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from unfed import RefusedError
from unfed.config.permissions import Permission
from unfed.protocol import wire
from unfed.site.gate import Gate


class Consortium:
    """Makes engines whose sites have operators of their own, and get only bytes."""

    def __init__(self, *allows, **by_site):
        self.allows, self.by_site, self.replies, self.tasks = allows, by_site, [], []
        self.alter = lambda site, task: task
        self.loses = lambda site, task: False
        self.dead, self.keys = set(), defaultdict(lambda: secrets.token_hex(32))

    def __call__(self, setups):
        # Out of the project's folder, as on machines of their own.
        self.setups = {
            one.name: replace(one, folder=Path(f"{one.folder.parents[2]}-sites", one.name)) for one in setups
        }
        self.faults = {}
        self.gates = {name: self.start(name) for name in self.setups}
        return self

    def start(self, name):
        allows = frozenset(map(Permission, self.by_site.get(name, self.allows)))
        setup = replace(self.setups[name], independent=True, allows=allows, new_key=self.keys[name])
        setup.folder.parent.mkdir(parents=True, exist_ok=True)
        return Gate(setup, *(setup.folder.with_suffix(suffix) for suffix in (".log", ".erased")))

    def run(self, tasks):
        for site in sorted(tasks.keys() - self.dead):
            self.tasks.append((site, task := self.alter(site, tasks[site])))
            self.replies.append(reply := wire.decode(self.gates[site].answer(wire.encode(task))))
            if self.loses(site, task):
                self.dead.add(site)
            elif isinstance(reply, RefusedError):
                self.faults[site] = str(reply)
            else:
                yield site, reply

    def lose_state(self, site):
        shutil.rmtree(self.setups[site].folder)
        del self.keys[site]

    def wait_for(self, sites, seconds):
        return self.dead.isdisjoint(sites)

    def close(self):
        pass


class Restarting(Consortium):
    """A site that is waited for comes back as a new process."""

    def wait_for(self, sites, seconds):
        if seconds:
            self.gates |= {site: self.start(site) for site in self.dead}
            self.dead, self.loses = set(), lambda site, task: False
        return super().wait_for(sites, seconds)
