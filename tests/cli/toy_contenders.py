"""Contenders that misbehave. A worker must import them, which it cannot do from a test file."""

import os
import time

import numpy as np


class Job:
    precision = "strict"

    def check(self, answer, call):
        return {"answer": answer}


def works(job):
    return {"plain": os.getpid}


def refuses(job):
    raise RuntimeError("needs a newer CPU\nand a long explanation")


def crashes_at_one_setting(job):
    return {"bad": lambda: os._exit(3), "good": os.getpid}


def hangs(job):
    return {"plain": lambda: time.sleep(600)}


def fills_and_frees_128_mib():
    return np.ones(2**24).sum()
