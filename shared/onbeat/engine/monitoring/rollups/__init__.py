"""Keeps the roll-ups that `model/rollup` describes, and adds them up for a period.

A pass counts runs in the order of their ids, a little behind the clock. The change feed marks each run that changes
later, and the pass counts it again. A report adds the marked runs and those beyond the pass, so it is never behind.
"""
