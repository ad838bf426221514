from itertools import combinations

import pytest

from onbeat.rescan.matching import judge
from tests.rescan.samples import advisory, entry, package

# Each is in ascending order, and "=" joins spellings of one version.
ORDERS = [
    ("npm", "npm/a", "1.0.0-2 1.0.0-10 1.0.0-alpha 1.0.0-alpha.1 1.0.0-alpha.beta 1.0.0-beta.2 1.0.0-beta.11 1.0.0"),
    ("crates.io", "cargo/a", "0.9.0 0.10.0=0.10.0+wasi 0.10.1 1.0.0-rc.1 1.0.0"),
    ("PyPI", "pypi/a", "1.0.dev1 1.0a1 1.0rc1=1.0-RC1 1.0=1.0.0 1.0+local 1.0.post1 1.10 2024.1 1!0.1"),
    ("Maven", "maven/a", "1-alpha2=1-a2 1-beta-2 1-m2 1-m11 1-rc 1-cr2 1-SNAPSHOT 1=1.0=1-ga 1-sp 1-abc 1-1 1.0.1"),
    ("Maven", "maven/a", "5.0.0.M1 5.0.0.RC1=5.0.0-RC1 5.0.0-RC2 5.0.0.RELEASE=5.0.0=5.0.0.Final 5.0.0.SP1 5.0.0.1"),
    ("Go", "golang/a", "v0.0.0-20210817142637-7d9622a276b7 0.0.0-20220412211240-33da011f77ad v0.1.0 v1.0.0-rc10"),
    ("Go", "golang/a", "v1.0.0-rc10 v1.0.0-rc9 v1.0.1-0.20211012131345-9c444070ec7b v1.0.1 v2.0.0+incompatible=2.0.0"),
    ("Go", "golang/a", "go1.9 go1.20=1.20.0 1.21.0-0 go1.21beta1 go1.21rc2=1.21.0-rc.2 go1.21.0 go1.21.10=v1.21.10"),
    ("RubyGems", "gem/a", "1.0.a9 1.0.a10 1.0.b1 1.0.rc1 1=1.0.0=1.0.0-java=1.0.0-x86_64-linux 1.0.0.1 1.10"),
    ("NuGet", "nuget/a", "1.0.0-Alpha=1.0.0-alpha 1.0.0-rc.2 1.0.0-rc.10 1.0=1.0.0.0 1.0.0.1"),
    ("Packagist", "composer/a", "1.0.0-dev 1.0.0-beta2 1.0.0-beta10 1.0.0-RC1 v1.0.0=1.0 1.0.0-p1 1.0.0.1"),
    ("Packagist", "composer/a", "2.0.0-beta.2-dev 2.0.0-beta.2 2.0.0-beta.2.9 2.0.0-b2.10 2.0.0-RC1.1 2.0=2.0-stable"),
    ("Pub", "pub/a", "1.0.0-pre 1.0.0-pre+1 1.0.0 1.0.0+2 1.0.0+10 1.0.0+a 1.0.0+a.1 1.0.1"),
    ("Maven", "maven/a", "v2.0 v3.0 0.1 1.0"),
    ("Alpine", "apk/alpine/a", "1.9.5-r3 1.9.5_p3-r0 1.9.5p1-r0 1.9.5p1-r1 1.9.5p2-r0 1.9.5p10-r0 1.9.6-r0"),
    ("Debian", "deb/debian/a", "1.0~~ 1.0~rc1 1.0=0:1.0 1.0-1~bpo1 1.0-1 1.0-1+deb12u2 1.0-1+deb12u10 1.0a 1:0.1"),
    ("Ubuntu", "deb/ubuntu/a", "2.3-0ubuntu3 2.3-0ubuntu3.2 2.3-0ubuntu3.2+esm1 2.3-0ubuntu3.10 2.3-1"),
    ("Alpine", "apk/alpine/a", "1.0_alpha 1.0_pre1 1.0_rc1 1.0-r0 1.0-r2 1.0-r10 1.0_cvs 1.0_git2024-r0 1.0_p1 1.0a"),
    ("Alpine", "apk/alpine/a", "1.0a 1.0.1 1.01 1.02 1.1_p2_rc1 1.1_p2 1.1_p10 1.1.1q-r0 1.1.1t-r0 1.10~ab12-r0"),
    ("Red Hat", "rpm/redhat/a", "1.0~rc1-1 1.0-1.el9=0:1.0-1.el9 1.0-1.el9_2 1.0-10.el9 1.0^git1-1 1.0a-1 1:0.1-1"),
]


@pytest.mark.parametrize(("ecosystem", "path", "ascending"), ORDERS)
def test_versions_are_ordered_as_their_ecosystem_orders_them(ecosystem, path, ascending):
    ranked = [(rank, version) for rank, group in enumerate(ascending.split()) for version in group.split("=")]
    installed = {version: package(f"pkg:{path}@{version}") for _, version in ranked}
    fixed_in = {version: advisory(entry(ecosystem, "a", f"introduced=0 fixed={version}")) for _, version in ranked}
    for (low_rank, low), (high_rank, high) in combinations(ranked, 2):
        expected = ("affected", high, "") if low_rank < high_rank else ("not_affected", "", "")
        assert judge(installed[low], fixed_in[high]) == expected, (low, high)
        assert judge(installed[high], fixed_in[low]).outcome == "not_affected", (low, high)


@pytest.mark.parametrize(
    ("ecosystem", "purl"),
    [
        ("npm", "npm/a@^1.2.0"),
        ("npm", "npm/a@1.2.3.4"),
        ("npm", "npm/a"),
        ("PyPI", "pypi/a@banana"),
        ("Maven", "maven/a@${log4j2.version}"),
        ("Maven", "maven/a@UNKNOWN"),
        ("Go", "golang/a@(devel)"),
        ("Go", "golang/a@v0.0.0-00010101000000-000000000000"),
        ("Packagist", "composer/a@dev-main"),
        ("Alpine", "apk/alpine/a@1.0_odd"),
        ("Debian", "deb/debian/a@x"),
    ],
)
def test_what_is_no_version_is_never_counted_clean(ecosystem, purl):
    for affected in (entry(ecosystem, "a", "introduced=0 fixed=0.1"), entry(ecosystem, "a", "", versions=["0.1"])):
        judgement = judge(package(f"pkg:{purl}"), advisory(affected))
        assert judgement.outcome == "unjudged"
        assert "version" in judgement.reason
