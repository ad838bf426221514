"""Which advisories and VEX statements apply to a package. Every function is pure.

docs/reference/rescan-formats.md is the reference.
"""

from onbeat.rescan.matching.judgement import Judgement, judge
from onbeat.rescan.matching.keys import advisory_keys, keys_of_purl, package_key, package_keys
from onbeat.rescan.matching.matches import Match, Unjudged, match_package
from onbeat.rescan.matching.selection import purl_selects
from onbeat.rescan.matching.vex import vex_statement, vex_status

__all__ = [
    "Judgement",
    "Match",
    "Unjudged",
    "advisory_keys",
    "judge",
    "keys_of_purl",
    "match_package",
    "package_key",
    "package_keys",
    "purl_selects",
    "vex_statement",
    "vex_status",
]
