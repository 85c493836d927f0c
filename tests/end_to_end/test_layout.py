from collections import Counter

from prowl.imports import PACKAGES, ROOT


def test_no_source_folder_has_more_than_20_python_files():
    packages = ("benchmarks", "prowl", "tests", *PACKAGES)
    counts = Counter(file.parent for package in packages for file in (ROOT / package).rglob("*.py"))
    assert counts[ROOT / "prowl"]
    assert {str(folder.relative_to(ROOT)): count for folder, count in counts.items() if count > 20} == {}
